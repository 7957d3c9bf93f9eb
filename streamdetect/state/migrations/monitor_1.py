"""Format 1 to 2: the monitor and its watches.

Format 1 stored attributes under their names in the code, and incidents as nested MessagePack in which most structs
were lists. The tuples here give the names of those lists' items.
"""

from typing import Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown, record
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
_UNSET, _NEVER = -1e12, 2**62
_EXCURSION = record(began="f8", since="f8", latest="f8", excluded="i4", ceiling="f4", cusum="i2")
_GAPS = record(stream="15f8", entity="15f8", next_stream="i8", next_entity="i8", watermark="f8")

_decode = msgspec.msgpack.decode


def monitor(tree: State) -> State:
    return tree | {
        "format": 2,
        "clock": _clock(tree["clock"]),
        "recent_ids": None,
        "labels": tree["labels"] and _labels(tree["labels"]),
        "watches": {name: _watch(watch) for name, watch in tree["watches"].items()},
        "grouping": _grouping({name: watch["reporter"]["tracker"] for name, watch in tree["watches"].items()}),
    }


def _clock(clock: State) -> State:
    """Format 1 kept no skipped span, so one is assumed only if events are already far behind."""
    old = clock["hands"]
    progress = _table(
        watermark=old["now"], reached=np.minimum(old["now"], clock["latest"].max()), pace=old["pace"],
        events=old["events"], ahead=0, run_start=np.inf, run_end=_UNSET, skipped_from=_UNSET,
        skipped_to=np.where(old["behind"], old["now"], _UNSET), behind=old["behind"], trailing=0, is_wary=False,
    )  # fmt: skip
    return {"progress": progress, "recent_times": clock["latest"]}


def _labels(labels: State) -> State:
    """Format 1 divided by labels and not by events, which comes to the same once each event gets one."""
    join = dict(labels["ledger"])
    join["watermark"], old, oldest = join.pop("now"), join["waiting"], join.pop("oldest")
    rows = old["rows"][oldest - old["first"] :]
    events = np.zeros(len(rows), record(id="u8", start="f8", delay="f4", back="u4", label="i1"))
    events["id"], events["start"], events["label"] = rows["id"], rows["start"], rows["label"]
    events["delay"] = rows["labelled"] - rows["start"]
    columns, counters = {"position": oldest + np.arange(len(rows)), "event": events}, State()
    for field, span, each in labels["tallies"]:
        keys, sums = each["keys"]["rows"][max(oldest - each["keys"]["first"], 0) :], each["sums"]
        # A counter that was added later has the keys of the latest events only.
        padded = np.r_[np.zeros(len(rows) - len(keys), np.uint64), keys]
        columns[f"by {field}"] = padded | columns.get(f"by {field}", padded)
        counters[f"{field} over {float(span)}"] = {
            "entities": each["entities"],
            "sums": _table(anomalous=sums["anomalous"], events=sums["labelled"], at=sums["at"], exact=0),
            "counted": np.zeros(0, record(position="i8", at="f8", row="i4")),
        }
    return {"join": join | {"waiting": {"columns": columns}, "scheduled_keys": {}}, "counters": counters, "share": 1.0}


def _watch(watch: State) -> State:
    # A watch that had seen no event had not yet given its tables a row for each entity.
    entities, reporter = len(watch["intake"]["entities"]["rows"]), watch["reporter"]
    alarm, seen = reporter["alarm"], _decode(reporter["recurrences"]["seen"])
    return {
        "fingerprint": {"model": watch["meaning"], "filter": "", "unit": "", "numbers": [], "categories": []},
        "features": _features(watch["intake"], watch["subject"], reporter["members"], entities),
        "model": {
            "scorer": detectors_1.model(watch["scorer"]),
            "steady": None,
            "examples": watch["examples"] and detectors_1.examples(watch["examples"]),
            "kept_calibration": None,
        },
        "feedback": _feedback(watch["adoption"], watch["verdicts"], entities),
        "incidents": {
            "threshold": {
                "meter": alarm["meter"],
                "previous": _previous(grown(alarm["entities"], entities)),
                "gaps": np.zeros(1, _GAPS),
                "per_event": alarm["per_event"],
            },
            "tracker": _tracker(reporter["tracker"]),
            "recurrences": {"seen": {text: _named(_RECURRENCE, each) for text, each in seen.items()}},
            "notices": {},
        },
        # The first observation brings a review, which sets these.
        "durations": {"pace": 0.0, "adopt_after": None, "next_review": -np.inf, "next_position": np.inf},
        "anomalous": watch["anomalous"],
    }


def _previous(old: Array) -> Array:
    return _table(time=old["time"], anomalous=old["anomalous"], gap_left=old["anomalous"] * np.uint8(12))


def _features(intake: State, subject: State, members: State, entities: int) -> State:
    features = {
        "entities": intake["entities"],
        "peer_groups": intake["groups"],
        "readings": {"previous": grown(intake["readings"]["previous"], entities), "seen": []},
        "formulas": {"signed": []},
        "shown": {"fields": []},
        "windows": None,
        "entity_names": None,
        "category_names": members,
        "outcomes": intake["outcomes"] | {"duplicate": 0},
    }
    if subject:
        features["windows"] = _windows(subject["windows"], entities)
        texts = [names + [""] * (entities - len(names)) for names in subject["names"]]
        features["entity_names"] = {"peers": grown(subject["peers"], entities), "texts": texts, "grouped": {}}
    return features


def _windows(windows: State, size: int) -> State:
    """Format 1 had a cell for each open window. That becomes the `whole` window of a new pane, which is empty."""
    ledger, entities, cells = windows["ledger"][0], grown(windows["entities"], size), windows["cells"]
    made = int(ledger["cells_made"])
    old, is_active, in_use = cells[:made], entities["oldest"] != 0, np.zeros(made, np.bool_)
    following = entities["oldest"][is_active]
    while len(following):
        in_use[following] = True
        following = old["next"][following][old["next"][following] != 0]

    def pane_of(cell: Array) -> Array:
        return np.where(cell != 0, cell + made, 0).astype(np.int32)

    wholes = _table(number=old["window"], events=old["events"], next=old["next"], whole=np.int32(0))
    panes = _table(number=old["window"], events=0, next=pane_of(old["next"]), whole=np.arange(made, dtype=np.int32))
    cells, spare = np.concatenate([wholes, panes]), made + np.flatnonzero(~in_use)
    cells["whole"][spare], cells["next"][spare] = 0, np.append(spare[1:], ledger["free_cell"])
    accumulators = grown(_renamed(windows["tallies"][:made], room="capacity"), 2 * made)
    first_open = ledger["first_open"]
    return {
        "progress": _table(
            watermark=ledger["now"], reached=ledger["now"], gap_start=ledger["gap_start"], gap_end=ledger["gap_end"],
            wait=0.0, wait_set_at=_UNSET, mean_events=ledger["usual"], next_slot=-_NEVER, active=ledger["active"],
        ),
        "entities": _table(
            next=np.where(is_active, old["window"][entities["oldest"]], _NEVER), open_from=first_open,
            unlearned=first_open, newest=ledger["now"], lag=np.float32(0), ttl=entities["patience"],
            mean_events=entities["usual"], is_known=is_active | (entities["usual"] > 0), is_active=is_active,
        ),
        "active": grown(windows["active"], size),
        "delays": np.zeros(41),
        "panes": {
            "usage": _table(
                free_cell=spare[0], cells_made=2 * made, cells_used=2 * in_use.sum(), pool_used=ledger["pool_used"]
            ),
            "lists": _table(oldest=pane_of(entities["oldest"]), recent=np.int32(0), length=entities["cells"]),
            "cells": cells,
            "accumulators": accumulators,
            "pool": windows["pool"],
        },
    }  # fmt: skip


def _feedback(adoption: State, verdicts: State, entities: int) -> State:
    excursions = _renamed(grown(adoption["spells"]["entities"], entities), strays="excluded", balance="cusum")
    released, excursions = excursions, np.zeros(len(excursions), _EXCURSION)
    for name in ("began", "since", "latest", "excluded", "cusum"):
        excursions[name] = released[name]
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
            "excursions": {"entities": excursions},
            "drift": _drift(adoption["drift"]),
            "rejected": {"columns": columns, "written": shadow["written"]},
            "undo_points": {key: list(map(_undo_point, points)) for key, points in adoption["before"].items()},
        },
        "suppressions": {"patterns": patterns, "used": exemptions["used"]},
        "blocks": {
            incident: {"key": key, "footprint": _footprint(extent), "seen": seen}
            for incident, (key, extent, seen) in _decode(verdicts["holds"]["holds"]).items()
        },
        "adopted": adoption["adopted"],
    }


def _drift(drift: State) -> State:
    """Blocks were twice as long, so the one under way keeps its latest half."""
    under_way = {name: drift[name][-63:] for name in ("entities", "scores")}
    under_way["excluded"] = under_way["scores"] > 1  # not recorded, so the unusual ones are taken for them
    excess = float(np.maximum(drift["shares"] - 0.5, 0).sum())
    return drift | under_way | {"excess": excess, "has_occurred": bool(drift["ceiling"])}


def _undo_point(before: State) -> State:
    state = detectors_1.model(before["scorer"]) if "scorer" in before else detectors_1.entity(before["entity"])
    return {
        "until": before["time"] + 7 * 86_400,
        "incidents": before["incidents"],
        "state": state,
        "keys": before.get("keys"),
    }


def _pattern(ranges: Any, codes: Any, ceiling: float, extents: list[Any]) -> State:
    return {"ranges": ranges, "codes": codes, "ceiling": ceiling, "footprints": list(map(_footprint, extents))}


def _tracker(tracker: State) -> State:
    cases, records = _incidents(tracker)
    footprints = {
        entity: {key: _footprint(extent) for key, extent in own.items()}
        for entity, own in _decode(tracker["collectives"]["extents"]).items()
    }
    return {
        "open": {key: {name: part for name, part in case.items() if name != "storm"} for key, case in cases.items()},
        "opened": tracker["opened"],
        "resolved_spans": {},
        "collectives": {"footprints": footprints},
        "archive": {"records": {incident: msgspec.msgpack.encode(record) for incident, record in records.items()}},
    }


def _incidents(tracker: State) -> tuple[dict[int, State], dict[str, State]]:
    """The open ones and the archive. A member's verdict that its storm has too was given through that."""
    cases = {key: _open_incident(case) for key, case in _decode(tracker["cases"]).items()}
    records = {incident: _record(*_decode(record)) for incident, record in tracker["archive"]["records"].items()}
    storms = {name: storm[0] for name, storm in _decode(tracker["storms"]["weather"])["storms"].items()}
    storms |= {name: record["incident"] for name, record in records.items()}
    members: dict[str, list[State]] = {}
    for member in [*(each["incident"] for each in records.values()), *cases.values()]:
        if storm := storms.get(member["storm"]):
            members.setdefault(storm["id"], []).append(member)
            for verdict in member["verdicts"]:
                if verdict["kind"] != "adopted" and verdict in storm["verdicts"]:
                    verdict["through"] = storm["id"]
    for name, kept in records.items():
        if (storm := kept["incident"])["summary"].startswith("storm of ") and not storm["entity"]:
            count, worst = storm["anomalies"], _worst(storm, members.get(name, []))
            storm["members"] = {
                "count": count, "firing": 0, "watches": {storm["watch"]: count}, "worst": worst, "first": None
            }  # fmt: skip
    return cases, records


def _worst(storm: State, members: list[State]) -> list[State]:
    """If the archive has dropped the member that the storm names, the storm's id stands in for its own."""
    if not any(round(each["score"], 4) >= storm["score"] for each in members):
        members = [*members, storm | {"summary": storm["summary"].partition("; the worst is ")[2]}]
    return [
        {name: each.get(name) for name in ("id", "entity", "summary", "ended")}
        | {"watch": storm["watch"], "score": round(each["score"], 4)}
        for each in sorted(members, key=lambda each: -each["score"])[:5]
    ]


def _grouping(trackers: dict[str, State]) -> State:
    """Each watch kept its own storms, and each member said which it was in."""
    grouping: State = {name: {} for name in ("groups", "parents", "joinable", "recent", "candidates", "growing")}
    for watch, tracker in trackers.items():
        weather, (cases, records) = _decode(tracker["storms"]["weather"]), _incidents(tracker)
        incidents = [*(each["incident"] for each in records.values()), *cases.values()]
        grouping["parents"] |= {case["id"]: case["storm"] for case in cases.values() if case["storm"]}
        grouping["recent"][watch] = [_named(_STORM_CANDIDATE, each) for each in weather["latest"]]
        grouping["growing"] |= {watch: weather["gathering"]} if weather["gathering"] else {}
        for name, listed in weather["storms"].items():
            storm = _named(_STORM, listed)
            leader, named = storm["incident"], {"summary": f"; the worst is {storm['worst_summary']}"}
            grouping["groups"][name] = {
                "leader": {"incident": leader, "key": -1, "samples": []},
                "key": "", "began": 0.0, "joined": 0.0, "watches": {watch: storm["members"]},
                "firing": storm["firing_members"], "sampled": min(storm["members"], 500), "traits": storm["traits"],
                "worst": _worst(leader | named, [each for each in incidents if each["storm"] == name]),
                "adopted": storm["adopted_members"], "adoption": storm["adoption"],
                "announced_count": storm["announced_members"], "announced_score": leader["score"],
            }  # fmt: skip
    return grouping


def _open_incident(case: list[Any]) -> State:
    named = _named(_OPEN_INCIDENT, case)
    return named | {"samples": list(map(_sample, named["samples"])), "peak": named["peak"] and _sample(named["peak"])}


def _record(incident: State, key: int, samples: list[Any]) -> State:
    """Of the reasons why an incident ends, format 1 recorded only adoption."""
    if any(verdict["kind"] == "adopted" for verdict in incident["verdicts"]):
        incident["resolution"] = "adopted"
    return {"incident": incident, "key": key, "samples": list(map(_sample, samples))}


def _sample(sample: list[Any]) -> State:
    """Empty parts are left out."""
    values, codes, extent = sample
    named = {"values": values, "codes": codes, "footprint": _footprint(extent)}
    return {name: part for name, part in named.items() if part}


def _footprint(extent: list[Any] | None) -> State | None:
    return _named(("members", "place"), extent) if extent else None


def _named(names: tuple[str, ...], items: list[Any]) -> State:
    return dict(zip(names, items, strict=True))


def _table(**columns: Any) -> Array:
    """Records with these fields. A single value is repeated in every row."""
    arrays = np.broadcast_arrays(*map(np.atleast_1d, columns.values()))
    table = np.empty(len(arrays[0]), [(name, array.dtype) for name, array in zip(columns, arrays, strict=True)])
    for name, array in zip(columns, arrays, strict=True):
        table[name] = array
    return table


def _renamed(table: Array, **names: str) -> Array:
    """The same records, with some of their fields renamed."""
    return table.view(np.dtype([(names.get(name, name), *rest) for name, *rest in table.dtype.descr]))
