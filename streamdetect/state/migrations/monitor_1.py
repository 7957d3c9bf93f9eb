"""Format 1 to 2: the monitor and its watches.

Format 1 stored attributes under their names in the code, and incidents as nested MessagePack in which most structs
were lists. The tuples here give the names of those lists' items.
"""

from typing import Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown
from streamdetect.state.migrations import detectors_1
from streamdetect.stateful import State

_OPEN_INCIDENT = (
    "entity", "first", "last", "deadline", "event_time_deadline", "anomalies", "score", "announced_score", "id",
    "opened", "position", "summary", "evidence", "examples", "severity", "storm", "preface", "samples", "peak",
    "verdicts", "owner", "lasted",
)  # fmt: skip
_STORM = (
    "incident", "worst_summary", "members", "firing_members", "announced_members", "traits", "adopted_members",
    "adoption",
)  # fmt: skip
_STORM_CANDIDATE = ("time", "key", "traits", "id", "in_storm")
_RECURRENCE = ("column", "value", "text", "first", "opened_before", "incidents", "recurring", "marked_real")
_REJECTED = ("values", "codes", "time", "entity", "peers", "action", "partial", "watermark")

_decode = msgspec.msgpack.decode


def monitor(tree: State) -> State:
    clock = tree["clock"]
    return tree | {
        "format": 2,
        "clock": {"progress": _renamed(clock["hands"], now="watermark"), "recent_times": clock["latest"]},
        "labels": tree["labels"] and _labels(tree["labels"]),
        "watches": {name: _watch(watch) for name, watch in tree["watches"].items()},
    }


def _labels(labels: State) -> State:
    join = dict(labels["ledger"])
    join["watermark"] = join.pop("now")
    return {"join": join, "counters": {f"{field} over {float(span)}": each for field, span, each in labels["tallies"]}}


def _watch(watch: State) -> State:
    # A watch that had seen no event had not yet given its tables a row for each entity.
    entities, reporter = len(watch["intake"]["entities"]["rows"]), watch["reporter"]
    alarm, seen = reporter["alarm"], _decode(reporter["recurrences"]["seen"])
    return {
        "fingerprint": {"model": watch["meaning"], "filter": "", "unit": "", "numbers": [], "categories": []},
        "features": _features(watch["intake"], watch["subject"], reporter["members"], entities),
        "model": {
            "scorer": detectors_1.model(watch["scorer"]),
            "examples": watch["examples"] and detectors_1.examples(watch["examples"]),
        },
        "feedback": _feedback(watch["adoption"], watch["verdicts"], entities),
        "incidents": {
            "threshold": {
                "meter": alarm["meter"],
                "previous": grown(alarm["entities"], entities),
                "per_event": alarm["per_event"],
            },
            "tracker": _tracker(reporter["tracker"]),
            "recurrences": {"seen": {text: _named(_RECURRENCE, each) for text, each in seen.items()}},
        },
        "anomalous": watch["anomalous"],
    }


def _features(intake: State, subject: State, members: State, entities: int) -> State:
    features = {
        "entities": intake["entities"],
        "peer_groups": intake["groups"],
        "readings": {"previous": grown(intake["readings"]["previous"], entities)},
        "windows": None,
        "entity_names": None,
        "category_names": members,
        "outcomes": intake["outcomes"],
    }
    if subject:
        windows = subject["windows"]
        features["windows"] = {
            "progress": _renamed(windows["ledger"], usual="mean_events"),
            "entities": _renamed(grown(windows["entities"], entities), patience="ttl", usual="mean_events"),
            "active": grown(windows["active"], entities),
            "cells": windows["cells"],
            "accumulators": _renamed(windows["tallies"], room="capacity"),
            "pool": windows["pool"],
        }
        texts = [names + [""] * (entities - len(names)) for names in subject["names"]]
        features["entity_names"] = {"peers": grown(subject["peers"], entities), "texts": texts}
    return features


def _feedback(adoption: State, verdicts: State, entities: int) -> State:
    excursions = _renamed(grown(adoption["spells"]["entities"], entities), strays="excluded", balance="cusum")
    shadow, exemptions = adoption["shadow"], verdicts["exemptions"]
    columns = _named(_REJECTED, shadow["columns"]) if shadow["written"] else {}
    if columns:
        columns["events"] = np.ones(len(columns.pop("action")))
    patterns = {
        key: {incident: _pattern(*pattern) for incident, pattern in own.items()}
        for key, own in _decode(exemptions["patterns"]).items()
    }
    return {
        "adoption": {
            "adopt_after": adoption["after"],
            "next_review": adoption["next_review"],
            "excursions": {"entities": excursions},
            "drift": adoption["drift"],
            "rejected": {"columns": columns, "written": shadow["written"]},
            "undo_points": {key: list(map(_undo_point, points)) for key, points in adoption["before"].items()},
        },
        "suppressions": {"patterns": patterns, "used": exemptions["used"]},
        "blocks": {
            incident: {"key": key, "footprint": _footprint(extent), "seen": seen}
            for incident, (key, extent, seen) in _decode(verdicts["holds"]["holds"]).items()
        },
        "adopted_collectives": verdicts["undoable"],
        "adopted": adoption["adopted"],
    }


def _undo_point(before: State) -> State:
    state = detectors_1.model(before["scorer"]) if "scorer" in before else detectors_1.entity(before["entity"])
    return {"time": before["time"], "incidents": before["incidents"], "state": state, "keys": before.get("keys")}


def _pattern(ranges: Any, codes: Any, ceiling: float, extents: list[Any]) -> State:
    return {"ranges": ranges, "codes": codes, "ceiling": ceiling, "footprints": list(map(_footprint, extents))}


def _tracker(tracker: State) -> State:
    weather, records = _decode(tracker["storms"]["weather"]), tracker["archive"]["records"]
    footprints = {
        entity: {key: _footprint(extent) for key, extent in own.items()}
        for entity, own in _decode(tracker["collectives"]["extents"]).items()
    }
    return {
        "open": {key: _open_incident(case) for key, case in _decode(tracker["cases"]).items()},
        "opened": tracker["opened"],
        "storms": {
            "recent": [_named(_STORM_CANDIDATE, each) for each in weather["latest"]],
            "storms": {incident: _named(_STORM, storm) for incident, storm in weather["storms"].items()},
            "growing": weather["gathering"],
        },
        "collectives": {"footprints": footprints},
        "archive": {"records": {incident: _record(*_decode(record)) for incident, record in records.items()}},
    }


def _open_incident(case: list[Any]) -> State:
    named = _named(_OPEN_INCIDENT, case)
    return named | {"samples": list(map(_sample, named["samples"])), "peak": named["peak"] and _sample(named["peak"])}


def _record(incident: State, key: int, samples: list[Any]) -> bytes:
    """Of the reasons why an incident ends, format 1 recorded only adoption."""
    if any(verdict["kind"] == "adopted" for verdict in incident["verdicts"]):
        incident["resolution"] = "adopted"
    return msgspec.msgpack.encode({"incident": incident, "key": key, "samples": list(map(_sample, samples))})


def _sample(sample: list[Any]) -> State:
    """Empty parts are left out."""
    values, codes, extent = sample
    named = {"values": values, "codes": codes, "footprint": _footprint(extent)}
    return {name: part for name, part in named.items() if part}


def _footprint(extent: list[Any] | None) -> State | None:
    return _named(("members", "place"), extent) if extent else None


def _named(names: tuple[str, ...], items: list[Any]) -> State:
    return dict(zip(names, items, strict=True))


def _renamed(table: Array, **names: str) -> Array:
    """The same records, with some of their fields renamed."""
    return table.view(np.dtype([(names.get(name, name), *rest) for name, *rest in table.dtype.descr]))
