"""What labels have lately said about each value of a field, such as a terminal's share of fraud."""

import math

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.backlog import Backlog
from streamdetect.compiled import kernel
from streamdetect.detectors.supervised.examples import ANOMALOUS, UNLABELLED
from streamdetect.monitor.features.entities import EntityTable
from streamdetect.stateful import Stateful

_DECIMALS = 4  # a label fades to 0, or methods would take their scale from remains such as 1e-40
_SUMS = record(anomalous="f8", labelled="f8", at="f8")


class Tally(Stateful):
    """A label's weight falls by a factor of e in each `span`, so a steady count equals that of one span.

    It ages from when it became known and not from its event, or prompt chargebacks would outweigh the normal events
    of the same day, which are only known at the end of the wait.
    """

    saved = ("entities", "sums", "keys")

    def __init__(self, span: float, most: int) -> None:
        self.span = span
        self.entities = EntityTable(most)
        self.sums = np.zeros(0, _SUMS)
        self.keys = Backlog(np.dtype(np.uint64))

    def follow(self, position: int, keys: Array, now: Array, lessons: Array, oldest: int) -> dict[str, Array]:
        """Each event's `label_count` and `label_share`, from the lessons that came before it."""
        self.keys.extend(position, len(keys))[:] = keys
        lessons = lessons.compress(lessons["position"] >= self.keys.first)
        # Events and lessons as one sequence, in which an event adds nothing.
        places = lessons["before"] - position
        taught = self.keys.rows[lessons["position"] - self.keys.first]
        all_keys, times = np.insert(keys, places, taught), np.insert(now, places, lessons["at"])
        lesson_of = np.insert(np.full(len(keys), -1), places, np.arange(len(lessons)))
        self.keys.drop_before(oldest)

        seen, start = np.full((len(all_keys), 2), np.nan), 0
        while True:
            rows, _ = self.entities.place(all_keys[start:], times[start:])
            self.sums, run = grown(self.sums, self.entities.capacity), slice(start, start + len(rows))
            _add_up(rows, times[run], lesson_of[run], lessons, self.span, self.sums, seen[run])
            if (start := run.stop) == len(all_keys):
                break
            self.sums[self.entities.evict(times[start])] = 0
        anomalous, labelled = seen.compress(lesson_of < 0, axis=0).T
        # With less than one label's weight left, the share fades too.
        share = anomalous / np.maximum(labelled, 1.0)
        return {"label_count": anomalous.round(_DECIMALS), "label_share": share.round(_DECIMALS)}


@kernel
def _add_up(rows: Array, now: Array, lesson_of: Array, lessons: Array, span: float, table: Array, seen: Array) -> None:
    for step in range(len(rows)):
        if rows[step] < 0:
            continue
        sums = table[rows[step]]
        kept = math.exp(-max(now[step] - sums.at, 0.0) / span)
        sums.anomalous, sums.labelled, sums.at = sums.anomalous * kept, sums.labelled * kept, now[step]
        if lesson_of[step] >= 0:
            lesson = lessons[lesson_of[step]]
            if lesson.was != UNLABELLED:
                weight = math.exp(-max(now[step] - lesson.was_at, 0.0) / span)
                sums.anomalous = max(sums.anomalous - weight * (lesson.was == ANOMALOUS), 0.0)
                sums.labelled = max(sums.labelled - weight, 0.0)
            sums.anomalous += lesson.label == ANOMALOUS
            sums.labelled += 1
        seen[step, 0], seen[step, 1] = sums.anomalous, sums.labelled
