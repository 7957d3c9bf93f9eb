"""One event's scores and main reason, as `Monitor.score`, `POST /api/score` and the `scores` output give them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from streamdetect.events import Batch, Rejection

EXPLAINED_FROM = 3.0  # an event that is no anomaly gets a reason from this score on: one ordinary event in a thousand
DECIMALS = 4
LONGEST_ID = 1000  # characters, since one message that a broker refuses would hold up all that follow


class WatchScore(NamedTuple):
    score: float = math.nan
    anomalous: bool = False
    reason: str | None = None


class EventScore(msgspec.Struct, frozen=True, gc=False):
    id: str | None
    score: float | None  # the highest over the watches; None where none has scored the event
    anomalous: bool
    scores: dict[str, float | None]
    watch: str | None  # the one that scored highest, or of those that found it anomalous, if any did
    reason: str | None  # that watch's, unless the event was ordinary
    rejected: str | None  # why the event could not be read

    @classmethod
    def of(cls, event: Batch, id_field: str | None, found: Mapping[str, WatchScore]) -> "EventScore":
        scores = {name: float(np.round(each.score, DECIMALS)) for name, each in found.items() if each.score >= 0}
        ranks = {name: (each.anomalous, scores.get(name, -1.0)) for name, each in found.items()}
        main = max(ranks, key=ranks.__getitem__) if max(ranks.values()) > (False, -1.0) else None
        text = event.column(id_field).text(0) if id_field else None
        return cls(
            id=text and text[:LONGEST_ID],
            score=max(scores.values(), default=None),
            anomalous=any(each.anomalous for each in found.values()),
            scores={name: scores.get(name) for name in found},
            watch=main,
            reason=found[main].reason if main else None,
            rejected=Rejection(event.rejected[0]).name.lower() if event.rejected[0] else None,
        )
