"""What a method saw of each event, kept until the event's label is known, and then in a sample of its class."""

from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array, grown, record, reservoir, scrambled
from streamdetect.backlog import Backlog, is_sampled
from streamdetect.stateful import ANY, Stateful, stored

UNLABELLED, NORMAL, ANOMALOUS = 0, 1, 2
# The event at `position` gets `label` at the time `at`, in force from the event at position `before` on. `was` and
# `was_at` are the label that it replaces.
LABEL_UPDATE = record(position="i8", before="i8", label="i1", at="f8", was="i1", was_at="f8")

_HELD_OUT = 3  # one normal example in so many
_DELAYS = 128  # the latest anomalous labels, from which the distribution of delays is taken
_SAMPLES_REMEMBERED = 2  # of anomalies, which are few, and change as soon as they are caught


class LabelUpdates(NamedTuple):
    """What a method must know of the labels that arrived among some events."""

    updates: Array
    joinable: Array  # the events that a label could find
    oldest_waiting: int  # the position of the first event that can still get a label
    share: float  # of the events, that there is room to keep as examples


def is_held_out(examples: Array) -> Array:
    """Whether each is kept from the fit, to measure p-values on."""
    return np.asarray(scrambled(examples["position"]) // np.uint64(2) % np.uint64(_HELD_OUT) == 0)


class Reservoir(Stateful):
    """A reservoir sample of examples. A row whose `serial` is 0 is empty, or was withdrawn by a correction."""

    rows: Array = stored("rows", rows=ANY)
    offered: int = stored("offered")

    def __init__(self, example: np.dtype[Any], size: int, memory: int) -> None:
        self.size, self.memory = size, memory
        self.rows = np.zeros(0, example)
        self.offered = 0

    def offer(self, examples: Array) -> None:
        slots, chosen = reservoir(self.offered, examples, self.size, self.memory)
        self.offered += len(examples)
        self.rows = grown(self.rows, min(self.size, 1 << self.offered.bit_length()))
        self.rows[slots] = chosen

    def kept(self) -> Array:
        return self.rows.compress(self.rows["serial"] > 0)


class Examples(Stateful):
    """A label changes only the samples, which are read only at a refit, so labels need not cut a batch.

    For each run of events: `begin`; then `expect` before each call of the method, which itself calls `note` and
    `catch_up`; then `end`. Without `begin` nothing is kept.
    """

    # Each event's `weight` is how many it stands for, when only a share of them is kept.
    waiting: Backlog = stored("waiting")
    share: float = stored("share")
    normal: Reservoir = stored("normal")
    recent: Reservoir = stored("recent")
    anomalous: Reservoir = stored("anomalous")
    totals: Array = stored("totals")  # by label, the weight of the examples so far
    delays: Array = stored("delays", rows=ANY)  # in events
    labelled: int = stored("labelled")
    corrected: int = stored("corrected")

    def __init__(self, numbers: int, categories: int, sample: int, memory: int) -> None:
        seen = [("values", "f8", (numbers,)), ("codes", "u8", (categories,))]
        self._example = np.dtype([*seen, ("position", "i8"), ("serial", "i8")])
        self.waiting = Backlog({"seen": [*seen, ("noted", "?"), ("labelled", "?")], "weight": "f4"})
        self.normal = Reservoir(self._example, sample, memory)
        self.recent = Reservoir(self._example, sample // 4, sample // 4)  # normal examples that no fit is shown
        self.anomalous = Reservoir(self._example, sample // 8, _SAMPLES_REMEMBERED * (sample // 8))
        self.share, self.totals, self.delays = 1.0, np.zeros(3), np.zeros(0, np.int64)
        self.labelled = self.corrected = 0
        self.reached = 0  # the position at which the method stands
        self._updates = np.zeros(0, LABEL_UPDATE)
        self._expected, self._wanted = np.zeros(0, np.int64), np.zeros(0, np.bool_)
        self._is_open = False

    def begin(self, position: int, labels: LabelUpdates) -> None:
        waiting, positions = self.waiting, position + np.flatnonzero(labels.joinable)
        if labels.share < self.share:
            waiting.keep(is_sampled(waiting["position"], labels.share))
            np.maximum(waiting["weight"], 1 / labels.share, out=waiting["weight"])
        added = waiting.extend(positions[is_sampled(positions, labels.share)])
        waiting["weight"][added] = 1 / labels.share
        self.share, self._updates, self._is_open = labels.share, labels.updates, True

    def expect(self, positions: Array, wanted: Array) -> None:
        """Where in the stream each of the next observations is made, and whether it stands for the event there."""
        if self._is_open:
            self._expected, self._wanted = positions, wanted

    def note(self, values: Array, codes: Array) -> None:
        if not (count := min(len(values), len(self._expected))):
            return
        wanted, seen = np.flatnonzero(self._wanted[:count]), self.waiting["seen"]
        found, rows = self.waiting.find(self._expected[wanted])
        wanted = wanted[found]
        seen["values"][rows], seen["codes"][rows], seen["noted"][rows] = values[wanted], codes[wanted], True
        self.reached = int(self._expected[count - 1])
        self._expected, self._wanted = self._expected[count:], self._wanted[count:]

    def catch_up(self) -> None:
        """Apply the label updates that came before the position reached."""
        due = np.searchsorted(self._updates["before"], self.reached, "right")
        updates, self._updates = self._updates[:due], self._updates[due:]
        found, rows = self.waiting.find(updates["position"])
        noted = self.waiting["seen"]["noted"][rows]
        updates, rows = updates.compress(found).compress(noted), rows[noted]
        if not len(updates):
            return
        examples = self._examples_at(rows)
        examples["serial"] = self.labelled + 1 + np.arange(len(updates))
        self.waiting["seen"]["labelled"][rows] = True
        self.totals += np.bincount(updates["label"], self.waiting["weight"][rows], 3)
        self.labelled += len(updates)
        corrections = examples[["position", "serial"]][updates["was"] != UNLABELLED].tolist()
        self.corrected += len(corrections)
        normal, anomalous = updates["label"] == NORMAL, updates["label"] == ANOMALOUS
        self.delays = np.r_[self.delays, (updates["before"] - updates["position"])[anomalous]][-_DELAYS:]
        recent = normal & is_held_out(examples)
        for sample, offered in ((self.normal, normal), (self.recent, recent), (self.anomalous, anomalous)):
            sample.offer(examples.compress(offered))
            for position, serial in corrections:
                sample.rows["serial"][(sample.rows["position"] == position) & (sample.rows["serial"] < serial)] = 0

    def end(self, end: int, oldest: int) -> None:
        self.reached, self._is_open = end, False
        self.catch_up()
        self.waiting.drop_first(int(self.waiting["position"].searchsorted(oldest)))

    def unlabelled(self, most: int) -> Array:
        """Up to so many of the events still waiting, evenly spaced."""
        rows = self._unlabelled_rows() if most else np.zeros(0, int)
        return self.waiting["seen"].take(rows[:: len(rows) // max(most, 1) + 1])

    def normal_for_fit(self) -> tuple[Array, float]:
        """The examples to fit as normal, and how many events they stand for.

        This is positive-unlabelled learning under delayed feedback (Chapelle, 2014), by weighting with exposure. An
        anomaly of age a has been reported with probability F(a), where F is the distribution of delays. So an event
        that is still waiting counts as normal with that same probability, and both classes cover the same part of the
        stream. Nothing of that is kept: if its label comes after all, the next fit has it as an anomaly only.
        """
        final, rows = self.normal.kept(), self._unlabelled_rows()
        positions = self.waiting["position"][rows]
        reported = np.sort(self.delays).searchsorted(self.reached - positions, "right") / max(len(self.delays), 1)
        exposed = np.flatnonzero(is_sampled(positions, reported, draw=1))
        weight = self.totals[NORMAL] + self.waiting["weight"][rows[exposed]].sum(dtype=np.float64)

        exposed = exposed[-self.normal.memory :]
        older = min(self.normal.offered, self.normal.memory - len(exposed))
        rate = min(self.normal.size / max(older + len(exposed), 1), 1.0)
        exposed = exposed[is_sampled(positions[exposed], rate, draw=2)]
        presumed = self._examples_at(rows[exposed])
        # Anomalies not yet reported would flatten the tail of the p-values, so those are measured on surer examples.
        overdue = reported[exposed] >= np.median(reported[exposed]) if len(exposed) else np.zeros(0, bool)
        presumed = presumed.compress(overdue | ~is_held_out(presumed))
        return np.concatenate([final[: round(rate * older)], presumed]), float(weight)

    def _unlabelled_rows(self) -> Array:
        return np.flatnonzero(self.waiting["seen"]["noted"] & ~self.waiting["seen"]["labelled"])

    def _examples_at(self, rows: Array) -> Array:
        examples, seen = np.zeros(len(rows), self._example), self.waiting["seen"].take(rows)
        examples["values"], examples["codes"] = seen["values"], seen["codes"]
        examples["position"] = self.waiting["position"][rows]
        return examples
