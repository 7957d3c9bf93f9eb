"""One event's scores and main reason, as `Monitor.score`, `POST /api/score` and the `scores` output give them."""

import math
import re
from collections.abc import Callable, Mapping
from functools import cache
from itertools import repeat
from typing import NamedTuple

import msgspec
import numpy as np

from streamdetect.events import Batch, Rejection
from streamdetect.monitor.result import Result

EXPLAINED_FROM = 3.0  # an event that is no anomaly gets a reason from this score on: one ordinary event in a thousand
_DECIMALS = 4
_LONGEST_ID = 1000  # characters, since one message that a broker refuses would hold up all that follow
_REJECTIONS = np.array([Rejection(code).name.lower() if code else None for code in range(len(Rejection))], object)
_encode_lines = msgspec.json.Encoder().encode_lines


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


def encode_scores(
    batch: Batch, id_field: str | None, result: Result, reasons: Mapping[str, Mapping[int, str | None]]
) -> bytes:
    """An `EventScore` for each event, as JSON Lines. `reasons` are by watch, and then by row."""
    names = tuple(result.scores)
    scores, flags = np.array(list(result.scores.values())).round(_DECIMALS), np.array(list(result.flags.values()))
    ranks = np.where(flags | ~result.anomalous, np.nan_to_num(scores, nan=-1.0), -2.0)
    main = np.where(result.anomalous | ~np.isnan(result.score), ranks.argmax(axis=0), -1)
    main_reasons: list[str | None] = [None] * len(batch)
    for number, name in enumerate(names):
        for row, reason in reasons[name].items():
            if main[row] == number:
                main_reasons[row] = reason
    ids = batch.column(id_field).texts if id_field else [None] * len(batch)
    if max(map(len, filter(None, ids)), default=0) > _LONGEST_ID:
        ids = [text and text[:_LONGEST_ID] for text in ids]
    columns = (
        ids,
        result.score.round(_DECIMALS).tolist(),  # NaN is written as null
        result.anomalous.tolist(),
        map(_scores_type(names), *scores.tolist()),
        np.array([*names, None], object)[main].tolist(),
        main_reasons,
        _REJECTIONS[batch.rejected].tolist() if batch.rejected.any() else repeat(None),
    )
    return _encode_lines(map(EventScore, *columns))


decode_scores = msgspec.json.Decoder(EventScore).decode_lines


@cache
def _scores_type(watches: tuple[str, ...]) -> Callable[..., object]:
    """A struct is written as a dict would be, and is much quicker to make. But its keys cannot need escapes."""
    if re.search(r'["\\\x00-\x1f]', "".join(watches)):
        return lambda *scores: dict(zip(watches, scores, strict=True))
    fields = {f"watch_{number}": name for number, name in enumerate(watches)}
    return msgspec.defstruct("WatchScores", list(fields), rename=fields, gc=False)
