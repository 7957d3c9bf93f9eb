"""A cell of a category cube with more events than its margins predict (after Sarawagi, Agrawal and Megiddo, 1998)."""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import ENTITIES, LEARN, PEEK, Assessment, Explanation, Inputs, Layout, Observations
from streamdetect.detectors.shared.hash_tables import key_of
from streamdetect.detectors.shared.tallies import (
    Decay,
    add,
    among_peers,
    deviance,
    learn_expected,
    shrunk,
    table_of,
    visit,
)
from streamdetect.detectors.shared.windowed import Slots, Timing, WindowedDetector, WindowedParameters, about
from streamdetect.stateful import stored

_EXTREME = 6.0  # a raw score that chance gives once in a billion; sharing a lower one would repeat a false alarm
_MOST = 6  # categories
# An event counts in the whole and its cell, then for each category in its value's margin and in the others' values'.
_WHOLE, _CELL, _MARGINS = range(3)
_PART = record(code="u8", slot="i8", count="f8", usual="f8")
_NOTE = record(
    raw_score="f8", count="f8", expected="f8", events="f8", since="f8", now="f8", clock="f8", cell=f"{_MOST}u8"
)
_FAMILIAR = 5.0  # past events in both margins, below which nothing is known of how they go together


class CubeParameters(WindowedParameters, frozen=True):
    cells: Slots = 65_536


class Cube(WindowedDetector):
    """Finds a combination of category values with more events in a window than its margins predict, and names it.

    A cell is expected to keep its usual count, grown as the rest of its row and of its column have, so a busy day or
    a campaign in one country is no anomaly. With more than two categories, each is set against the others together.
    It misses new values, which `rare` finds, and a cell that empties. For a window after an abnormal cell's latest
    event, all of the entity's events share its score. The statistic is the cell's count over the prediction.

    `cells` is how many cells and margins are remembered. `tolerance` is by how much, as a fraction, a cell may
    wander in the ordinary way.
    """

    parameters = CubeParameters
    takes = Inputs(numbers=(0, 0), categories=(2, _MOST), needs_time=True, own_window=True)
    names = 2048
    backed_by_peers = True

    table: Array = stored("table")
    latest_anomaly: Array = stored("latest_anomaly", rows=ENTITIES)  # each entity's latest abnormal cell

    def __init__(self, layout: Layout, params: CubeParameters) -> None:
        super().__init__(layout, params)
        self.table = table_of(params.cells)
        self.latest_anomaly = np.zeros(0, _NOTE)

    def assess_window(self, observations: Observations, timing: Timing, guard: float, shared: Array) -> Assessment:
        notes, width = np.zeros(observations.size, _NOTE), self.layout.categories
        parts = np.zeros(_MARGINS + 2 * width, _PART)
        _score_and_learn(observations, timing, guard, self.decay, self.table, shared, self.latest_anomaly, parts, notes)

        def explain(row: int) -> Explanation:
            _, count, expected, events, since, now, _, cell = notes[row].item()
            fields = ", ".join(f"{{{column}}}" for column in range(width - 1)) + f" and {{{width - 1}}}"
            finding = f"{fields} were {{members}} in {count:,.0f} of {events:,.0f} events ({about(expected)} expected)"
            said = self.explanation(finding if count else "", since, now)
            return said._replace(members=tuple(cell[:width].tolist()) if count else ())

        return Assessment(notes["raw_score"].copy(), notes["count"] / np.maximum(notes["expected"], 1e-9), explain)


@kernel
def _name_parts(codes: Array, parts: Array) -> bool:
    """Hash the codes into a key for each part. Returns False if a category is missing."""
    for part in range(len(parts)):
        parts[part].code = key_of(part, np.uint64(0))
        column, rest = divmod(part - _MARGINS, 2)
        for other in range(len(codes)):
            if not codes[other]:
                return False
            if part == _CELL or (part >= _MARGINS and (other != column) == rest):
                mixed = parts[part].code
                parts[part].code = key_of(other, codes[other] ^ mixed ^ (mixed >> np.uint64(29)))
    return True


@kernel
def _predict(whole: Any, cell: Any, row: Any, column: Any) -> tuple[float, float]:
    """The cell's count if its 2-by-2 table kept its usual odds ratio, and that estimate's sample size."""
    others = max(whole.count - cell.count, 0.0) + 1
    growth = others / (max(whole.usual - cell.usual, 0.0) + 1)
    expected, variance = (cell.usual + 0.5) * growth, 1 / (cell.usual + 1) + 1 / others
    for count, usual, power in (
        (row.count - cell.count, row.usual - cell.usual, 1),
        (column.count - cell.count, column.usual - cell.usual, 1),
        (whole.count - row.count - column.count + cell.count, whole.usual - row.usual - column.usual + cell.usual, -1),
    ):
        seen = max(count, 0.0) + 1
        expected *= (seen / (max(usual, 0.0) * growth + 1)) ** power
        variance += 1 / seen
    return expected, 1 / variance


@kernel
def _score_and_learn(
    events: Observations, timing: Timing, guard: float, decay: Decay,
    table: Array, shared: Array, latest_anomaly: Array, parts: Array, notes: Array,
) -> None:  # fmt: skip
    for row in range(len(notes)):
        codes, step, note, entity = events.codes[row], int(timing.clock[row]), notes[row], events.entity[row]
        if _name_parts(codes, parts):
            past = 0.0
            for kind, part in enumerate(parts):
                part.slot = visit(table, key_of(timing.owner[row], part.code), step, decay)[0]
                own = table[part.slot]
                add(own, timing.now[row])
                past = own.usual if kind == _WHOLE else past
                wider = among_peers(shared, events.peers[row], kind, part.code, step, decay, False)
                part.count, part.usual = own.count, shrunk(own.usual, past, wider)[0]
            cell, count = table[parts[_CELL].slot], parts[_CELL].count
            note.count, note.expected, note.events = count, count, parts[_WHOLE].count
            note.since, note.now, note.clock = cell.since, timing.now[row], timing.clock[row]
            familiar = min(_FAMILIAR, parts[_WHOLE].usual / 20)
            for column in range(len(codes)):
                note.cell[column] = codes[column]
                value, rest = parts[_MARGINS + 2 * column], parts[_MARGINS + 2 * column + 1]
                expected, known = _predict(parts[_WHOLE], parts[_CELL], value, rest)
                # The event being scored is left out of the count, since it is what chose the cell.
                if min(value.usual, rest.usual) >= familiar and count - 1 > expected:
                    raw_score = math.sqrt(2 * deviance(count - 1, expected, known, decay))
                    if raw_score > note.raw_score:
                        note.raw_score, note.expected = raw_score, expected
            if events.action[row] != PEEK:
                excluded, before = events.action[row] == LEARN and note.raw_score > guard, cell.fresh
                if excluded:
                    learn_expected(cell, note.expected, decay)
                # The margins learn what the cell learns, so that they stay its sums.
                change, cell.fresh = cell.fresh - before if excluded else 1.0, before
                for kind, part in enumerate(parts):
                    table[part.slot].fresh += change
                    among_peers(shared, events.peers[row], kind, part.code, step, decay, not excluded)
        # Later events share an extreme cell's score for a window. Otherwise a lasting change would look like scattered
        # anomalies among ordinary events, and never be adopted.
        latest = latest_anomaly[entity]
        if note.raw_score > max(guard, _EXTREME):
            latest_anomaly[entity] = note
        elif latest.raw_score and timing.clock[row] < latest.clock + decay.steps:
            notes[row] = latest
