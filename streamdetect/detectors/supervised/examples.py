"""What a method saw of each event, kept until the event's label is known, and then in a sample of its class."""

from typing import Any

import numpy as np

from streamdetect.arrays import Array, grown, record, reservoir_slots, scrambled
from streamdetect.backlog import Backlog
from streamdetect.stateful import ANY, Stateful, stored

UNLABELLED, NORMAL, ANOMALOUS = 0, 1, 2
# The event at `position` gets `label` at the time `at`, in force from the event at position `before` on. `was` and
# `was_at` are the label that it replaces.
LABEL_UPDATE = record(position="i8", before="i8", label="i1", at="f8", was="i1", was_at="f8")

_HELD_OUT = 3  # one normal example in so many
_SAMPLES_REMEMBERED = 2  # of anomalies, which are few, and change as soon as they are caught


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
        slots = reservoir_slots(self.offered + np.arange(len(examples)), self.size, self.memory)
        self.offered += len(examples)
        self.rows = grown(self.rows, min(self.size, 1 << self.offered.bit_length()))
        self.rows[slots[slots < self.size]] = examples.compress(slots < self.size)

    def kept(self) -> Array:
        return self.rows.compress(self.rows["serial"] > 0)


class Examples(Stateful):
    """A label changes only the samples, which are read only at a refit, so labels need not cut a batch.

    For each run of events: `begin`; then `expect` before each call of the method, which itself calls `note` and
    `catch_up`; then `end`. Without `begin` nothing is kept.
    """

    waiting: Backlog = stored("waiting")
    normal: Reservoir = stored("normal")
    recent: Reservoir = stored("recent")
    anomalous: Reservoir = stored("anomalous")
    labelled: int = stored("labelled")
    corrected: int = stored("corrected")

    def __init__(self, numbers: int, categories: int, sample: int, memory: int) -> None:
        seen = [("values", "f8", (numbers,)), ("codes", "u8", (categories,))]
        self._example = np.dtype([*seen, ("position", "i8"), ("serial", "i8")])
        self.waiting = Backlog(np.dtype([*seen, ("noted", "?"), ("labelled", "?")]))
        self.normal = Reservoir(self._example, sample, memory)
        self.recent = Reservoir(self._example, sample // 4, sample // 4)  # normal examples that no fit is shown
        self.anomalous = Reservoir(self._example, sample // 8, _SAMPLES_REMEMBERED * (sample // 8))
        self.labelled = self.corrected = 0
        self.reached = 0  # the position at which the method stands
        self._updates = np.zeros(0, LABEL_UPDATE)
        self._expected, self._wanted = np.zeros(0, np.int64), np.zeros(0, np.bool_)
        self._is_open = False

    def begin(self, position: int, count: int, updates: Array) -> None:
        self.waiting.extend(position, count)
        self._updates, self._is_open = updates, True

    def expect(self, positions: Array, wanted: Array) -> None:
        """Where in the stream each of the next observations is made, and whether it stands for the event there."""
        if self._is_open:
            self._expected, self._wanted = positions, wanted

    def note(self, values: Array, codes: Array) -> None:
        if not (count := min(len(values), len(self._expected))):
            return
        wanted, waiting = self._wanted[:count], self.waiting.rows
        rows = self._expected[:count][wanted] - self.waiting.first
        waiting["values"][rows], waiting["codes"][rows], waiting["noted"][rows] = values[wanted], codes[wanted], True
        self.reached = int(self._expected[count - 1])
        self._expected, self._wanted = self._expected[count:], self._wanted[count:]

    def catch_up(self) -> None:
        """Apply the label updates that came before the position reached."""
        due = np.searchsorted(self._updates["before"], self.reached, "right")
        updates, self._updates = self._updates[:due], self._updates[due:]
        updates = updates.compress(updates["position"] >= self.waiting.first)
        updates = updates.compress(self.waiting.rows["noted"][updates["position"] - self.waiting.first])
        if not len(updates):
            return
        rows, examples = updates["position"] - self.waiting.first, np.empty(len(updates), self._example)
        examples["values"], examples["codes"] = self.waiting.rows["values"][rows], self.waiting.rows["codes"][rows]
        examples["position"], examples["serial"] = updates["position"], self.labelled + 1 + np.arange(len(updates))
        self.waiting.rows["labelled"][rows] = True
        self.labelled += len(updates)
        corrections = examples[["position", "serial"]][updates["was"] != UNLABELLED].tolist()
        self.corrected += len(corrections)
        normal, anomalous = updates["label"] == NORMAL, updates["label"] == ANOMALOUS
        recent = normal & is_held_out(examples)
        for sample, offered in ((self.normal, normal), (self.recent, recent), (self.anomalous, anomalous)):
            sample.offer(examples.compress(offered))
            for position, serial in corrections:
                sample.rows["serial"][(sample.rows["position"] == position) & (sample.rows["serial"] < serial)] = 0

    def end(self, oldest: int) -> None:
        self.reached, self._is_open = self.waiting.end, False
        self.catch_up()
        self.waiting.drop_before(oldest)

    def unlabelled(self, most: int) -> Array:
        """Up to so many of the events still waiting, evenly spaced."""
        rows = np.flatnonzero(self.waiting.rows["noted"] & ~self.waiting.rows["labelled"]) if most else np.zeros(0, int)
        return self.waiting.rows.take(rows[:: len(rows) // max(most, 1) + 1])
