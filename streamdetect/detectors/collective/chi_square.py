"""A window whose mix of categories is not the usual one, by a G-test against the past's shares."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import (
    ENTITIES,
    LEARN,
    MANY,
    PEEK,
    Assessment,
    Explanation,
    Inputs,
    Layout,
    Observations,
    youth_of,
)
from streamdetect.detectors.shared.tallies import (
    Decay,
    add,
    among_peers,
    deviance,
    priority,
    roll,
    shrunk,
    start,
    tally,
)
from streamdetect.detectors.shared.windowed import Timing, WindowedDetector, WindowedParameters, about
from streamdetect.stateful import stored

_NAMED = 4  # values, at most, in a finding
_LEAST_EXPECTED, _LEAST_SEEN = 2.0, 5.0  # a value with fewer events than both is pooled with the other rare ones
_VALUE = tally(among_peers="f8")
_TOTAL = tally(raw_score="f8")
_BIN = record(code="u8", count="f8", expected="f8", deviance="f8")
_NOTE = record(raw_score="f8", pearson="f8", events="f8", since="f8", past="f8", column="i8")


class ChiSquareParameters(WindowedParameters, frozen=True):
    values: Annotated[int, msgspec.Meta(ge=2, le=1024)] | None = None


class ChiSquare(WindowedDetector):
    """Finds a window whose mix of categories is not the usual one, and names the values that rose or fell.

    An entity is backed by its peers and by everyone. It takes each category alone, and misses a change in volume that
    keeps the mix. The statistic is Pearson's, with rare values pooled; the score comes from the likelihood ratio,
    which stays accurate for small counts.

    `values` is how many values of each category are told apart: 128, or 16 for each entity. `tolerance` is by how
    much, as a fraction, a share may wander in the ordinary way.
    """

    parameters = ChiSquareParameters
    takes = Inputs(numbers=(0, 0), categories=(1, MANY), needs_time=True, own_window=True)
    names = 2048
    separates = False
    recognises = backed_by_peers = finds_drops = True

    values: Array = stored("values", rows=ENTITIES)
    totals: Array = stored("totals", rows=ENTITIES)

    def __init__(self, layout: Layout, params: ChiSquareParameters) -> None:
        super().__init__(layout, params)
        self.values = np.zeros((0, layout.categories, params.values or (16 if layout.per_entity else 128)), _VALUE)
        self.totals = np.zeros((0, layout.categories), _TOTAL)

    def entity_tables(self) -> list[Array]:
        return [self.values, self.totals]

    def assess_window(self, observations: Observations, timing: Timing, guard: float, shared: Array) -> Assessment:
        notes, named = np.zeros(observations.size, _NOTE), np.zeros((observations.size, _NAMED), _BIN)
        side = {"up": 1, "down": -1, "both": 0}[self.layout.direction]
        _score_and_learn(
            observations, timing, guard, side, self.decay, self.values, self.totals, shared,
            np.zeros(self.values.shape[2] + 1, _BIN), notes, named,
        )  # fmt: skip

        def explain(row: int) -> Explanation:
            _, _, events, since, _, column = notes[row].item()
            bins = _values_to_name(named[row]).tolist()
            counts = " and ".join(f"{count:,.0f}" for _, count, _, _ in bins)
            usual = " and ".join(about(expected) for _, _, expected, _ in bins)
            finding = (
                f"an unusual mix of {{{column}}}: {{members}} had {counts} of {events:,.0f} events (usually {usual})"
            )
            return self.explanation(finding if bins else "", since, timing.now[row])._replace(
                members=tuple(code for code, *_ in bins), weight=np.eye(1, self.layout.categories, column)[0]
            )

        youth = youth_of(notes["past"] / 16) if self.layout.per_entity else None
        return Assessment(notes["raw_score"].copy(), notes["pearson"].copy(), explain, youth)


def _values_to_name(bins: Array) -> Array:
    """When one value surges the others' shares fall, and naming those would make unrelated surges look alike."""
    bins = bins[bins["deviance"] > bins["deviance"][0] / 3]
    risen = bins["count"] > bins["expected"]
    return bins[risen] if risen.any() else bins


@kernel
def _end_step(cell: Any, raw_score: float, step: int, guard: float, decay: Decay) -> None:
    """`roll`, except that an abnormal window is not learned, and carries over enough counts to stay abnormal.

    Otherwise a lasting change would resolve at the start of every window.
    """
    kept = 0.0
    if raw_score > guard:
        cell.fresh = cell.usual * math.expm1(1 / decay.memory)  # offsets the decay, or the past would be forgotten
        kept = cell.count * min((1.25 * guard / raw_score) ** 2, 0.5) if step - cell.step <= decay.steps else 0.0
    roll(cell, step, decay)
    cell.count = max(cell.count, kept)


@kernel
def _slot_of(values: Array, code: np.uint64, step: int, decay: Decay) -> int:
    for slot in range(len(values)):
        if values[slot].key == code or not values[slot].key:
            return slot
    weakest, least = 0, math.inf
    for slot in range(len(values)):
        rank = values[slot].usual + priority(values[slot], step, decay)
        if rank < least:
            weakest, least = slot, rank
    return weakest


@kernel
def _fill(bin_: Any, code: np.uint64, count: float, usual: float, scale: float, side: int, decay: Decay) -> None:
    bin_.code, bin_.count, bin_.expected = code, count, max(usual, 0.5) * scale
    bin_.deviance = deviance(count, bin_.expected, usual + 1, decay) if side * (count - bin_.expected) >= 0 else 0.0


@kernel
def _compare(values: Array, total: Any, side: int, decay: Decay, bins: Array) -> int:
    """Fill in a bin for each common value and one for the rest, and say how many that is."""
    past = shrunk(0.0, total.usual, values[0].among_peers)[1]
    scale, filled, rest, usual_rest = total.count / max(past, 1.0), 0, total.count, past
    for value in values:
        if not value.key:
            break
        usual = shrunk(value.usual, total.usual, value.among_peers)[0]
        if usual * scale >= _LEAST_EXPECTED or value.count >= _LEAST_SEEN:
            _fill(bins[filled], value.key, value.count, usual, scale, side, decay)
            filled, rest, usual_rest = filled + 1, rest - value.count, usual_rest - usual
    if max(rest, usual_rest * scale) < 0.5:
        return filled
    _fill(bins[filled], np.uint64(0), max(rest, 0.0), max(usual_rest, 0.0), scale, side, decay)
    return filled + 1


@kernel
def _take_largest(bins: Array, named: Array) -> None:
    """Move the bins that depart most into `named`."""
    for place in range(len(named)):
        most = 0
        for other in range(len(bins)):
            if bins[other].deviance > bins[most].deviance:
                most = other
        named[place] = bins[most]
        bins[most].deviance = 0.0


@kernel
def _score_and_learn(
    events: Observations, timing: Timing, guard: float, side: int, decay: Decay,
    all_values: Array, totals: Array, shared: Array, bins: Array, notes: Array, named: Array,
) -> None:  # fmt: skip
    for row in range(len(notes)):
        entity, peers, step, note = events.entity[row], events.peers[row], int(timing.clock[row]), notes[row]
        for column in range(totals.shape[1]):
            code, values, total = events.codes[row, column], all_values[entity, column], totals[entity, column]
            if not code:
                continue
            if step > total.step:
                for value in values:
                    if value.key:
                        _end_step(value, total.raw_score, step, guard, decay)
                        value.among_peers = among_peers(shared, peers, column, value.key, step, decay, False)
                _end_step(total, total.raw_score, step, guard, decay)
            value = values[_slot_of(values, code, step, decay)]
            if value.key != code:
                start(value, code, step)
                value.among_peers = among_peers(shared, peers, column, code, step, decay, False)
            add(value, timing.now[row])
            add(total, timing.now[row])

            filled = _compare(values, total, side, decay, bins)
            ratio = pearson = 0.0
            for each in bins[:filled]:
                ratio += 2 * each.deviance * (1 + decay.fade)  # faded counts vary less than whole ones
                pearson += (each.count - each.expected) ** 2 / each.expected
            # The root of a chi-square lies near that of its degrees of freedom, and has a lighter tail than a normal.
            raw_score = max(math.sqrt(ratio) - math.sqrt(max(filled - 1.75, 0.0)), math.sqrt(ratio) / (filled + 1))
            if step < decay.steps:
                raw_score = 0.0
            if raw_score >= note.raw_score:
                note.raw_score, note.pearson, note.column = raw_score, pearson, column
                note.events, note.since, note.past = total.count, total.since, total.usual
                _take_largest(bins[:filled], named[row])

            total.raw_score = raw_score if events.action[row] <= LEARN else 0.0
            if events.action[row] != PEEK:
                value.fresh += 1
                total.fresh += 1
                among_peers(shared, peers, column, code, step, decay, total.raw_score <= guard)
