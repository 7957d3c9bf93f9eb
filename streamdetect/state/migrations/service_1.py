"""Format 1 to 2: a checkpoint's header, and the journal.

Format 1 stored the outbox, the monitor's own alerts, verdicts and traces as MessagePack nested in bytes, and most of
their parts as lists. A position did not say which kind of source it was from.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.msgpack import decode

Tree = dict[str, Any]


def header(old: Tree) -> Tree:
    _, quiet_seconds = old["silence"]
    return {
        "monitor": old["monitor"],
        "saved_at": old["saved_at"],
        "is_last": old["is_last"],
        "position": _position(old["position"]),
        "history_end": _position(old["history_end"]),
        "labels_position": _position(old["labels"]),
        "quiet_seconds": quiet_seconds,
        "bookmarks": [_bookmark(each) for each in old["paged"]],
        "commands": [_verdict(each) for each in old["verdicts"]],
        "outbox": _outbox(old["mailbox"]),
        "alerts": _alerts(old["alerts"]),
        "traces": _each(decode(old["traces"]) if old["traces"] else {}, _traces),
    }


def entry(old: list[Any]) -> Tree:
    mail, place, alerts, verdict, saved_at = old
    return {
        "saved_at": saved_at,
        "bookmark": _bookmark(place),
        "alerts": _alerts(alerts),
        "outbox": _outbox(mail) if mail else None,
        "command": _verdict(verdict) if verdict else None,
    }


def _named(values: list[Any], *names: str) -> Tree:
    return dict(zip(names, values, strict=True))


def _each(values: Tree, convert: Callable[[Any], Tree]) -> Tree:
    return {key: None if value is None else convert(value) for key, value in values.items()}


def _position(old: Tree | None) -> Tree | None:
    if old is None:
        return None
    kind = "file" if "mark" in old else "redis" if "stream" in old else "kafka" if "offsets" in old else "pipe"
    return {"type": kind, **old}


def _bookmark(place: list[Any]) -> Tree:
    position, ticked = place
    return {"position": _position(position), "watermark": ticked}


def _verdict(encoded: bytes) -> Tree:
    given = decode(encoded)
    verdict = {key: given["ruling"][key] for key in ("incident", "kind", "by", "at")}
    return {"command": {"type": "verdict", **verdict}, "events": given["events"], "bookmark": _bookmark(given["place"])}


def _alerts(encoded: bytes) -> list[Tree]:
    alerts = [_named(alert, "problem", "about", "incident", "until") for alert in decode(encoded)]
    return [alert | {"incident": _scrubbed(alert["incident"])} for alert in alerts]


def _scrubbed(incident: Tree) -> Tree:
    """The alert on rejected events quoted them whole, with fields that the config does not name."""
    if incident["watch"] == "streamdetect":
        incident["evidence"]["examples"] = []
    return incident


def _outbox(encoded: bytes) -> Tree:
    old = decode(encoded)
    return {
        "number": old["number"],
        "progress": _each(
            old["marks"], lambda mark: _named(mark, "resolved", "anomalies", "in_storm", "score", "verdicts")
        ),
        "queues": [
            {
                "destination": _named(identity, "kind", "address", "match"),
                "states": _each(accounts, partial(_delivery_state, identity[0])),
            }
            for identity, accounts in old["accounts"]
        ],
    }


def _delivery_state(kind: str, account: list[Any]) -> Tree:
    waiting, told, receipt = account
    if kind == "pagerduty" and told:
        receipt = {"status": told["status"]}
    changes = [{"serial": serial, "incident": _scrubbed(incident)} for serial, incident in waiting]
    return {"waiting": changes, "sent": told and _scrubbed(told), "receipt": receipt}


def _traces(old: Tree) -> Tree:
    def trace(values: list[Any]) -> Tree:
        return _named(values, "fields", "points")

    def open_trace(values: list[Any]) -> Tree:
        return _named([trace(values[0]), *values[1:]], "trace", "key", "opened", "ended")

    return {"open": _each(old["followed"], open_trace), "finished": _each(old["kept"], trace)}
