"""A cell of a category cube with more events than its margins predict."""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.detectors.categorical.counts import key_of
from streamdetect.detectors.collective.tallies import (
    Pace,
    add,
    among_peers,
    backed,
    deviance,
    distrust,
    table_of,
    visit,
)
from streamdetect.detectors.collective.windowed import Moments, Slots, Windowed, WindowedParameters, about
from streamdetect.detectors.contract import LEARN, PEEK, Assessment, Explanation, Inputs, Layout, Observations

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


class Cube(Windowed):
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
    saved = (*Windowed.saved, "table", "worst")
    names = 2048
    backed_by_peers = True

    def __init__(self, layout: Layout, params: CubeParameters) -> None:
        super().__init__(layout, params)
        self.table = table_of(params.cells)
        self.worst = np.zeros(0, _NOTE)  # each entity's latest abnormal cell

    def reserve(self, entities: int, groups: int) -> None:
        super().reserve(entities, groups)
        self.worst = grown(self.worst, entities)

    def entity_tables(self) -> list[Array]:
        return [*super().entity_tables(), self.worst]

    def judge(self, observations: Observations, moments: Moments, guard: float, shared: Array) -> Assessment:
        notes, width = np.zeros(observations.size, _NOTE), self.layout.categories
        parts = np.zeros(_MARGINS + 2 * width, _PART)
        _judge(observations, moments, guard, self.pace, self.table, shared, self.worst, parts, notes)

        def explain(row: int) -> Explanation:
            _, count, expected, events, since, now, _, cell = notes[row].item()
            fields = ", ".join(f"{{{column}}}" for column in range(width - 1)) + f" and {{{width - 1}}}"
            finding = f"{fields} were {{members}} in {count:,.0f} of {events:,.0f} events ({about(expected)} expected)"
            said = self.explanation(finding if count else "", since, now)
            return said._replace(members=tuple(cell[:width].tolist()) if count else ())

        return Assessment(notes["raw_score"].copy(), notes["count"] / np.maximum(notes["expected"], 1e-9), explain)


@kernel
def _name_parts(codes: Array, parts: Array) -> bool:
    """False if a category is missing."""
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
    """The cell's expected count from the other three quarters of a two-way table, and how many events that is worth."""
    others = max(whole.count - cell.count, 0.0) + 1
    growth = others / (max(whole.usual - cell.usual, 0.0) + 1)
    expected, doubt = (cell.usual + 0.5) * growth, 1 / (cell.usual + 1) + 1 / others
    for count, usual, power in (
        (row.count - cell.count, row.usual - cell.usual, 1),
        (column.count - cell.count, column.usual - cell.usual, 1),
        (whole.count - row.count - column.count + cell.count, whole.usual - row.usual - column.usual + cell.usual, -1),
    ):
        seen = max(count, 0.0) + 1
        expected *= (seen / (max(usual, 0.0) * growth + 1)) ** power
        doubt += 1 / seen
    return expected, 1 / doubt


@kernel
def _judge(
    events: Observations, moments: Moments, guard: float, pace: Pace,
    table: Array, shared: Array, worst: Array, parts: Array, notes: Array,
) -> None:  # fmt: skip
    for row in range(len(notes)):
        codes, step, note, entity = events.codes[row], int(moments.clock[row]), notes[row], events.entity[row]
        if _name_parts(codes, parts):
            past = 0.0
            for kind, part in enumerate(parts):
                part.slot = visit(table, key_of(moments.owner[row], part.code), step, pace)[0]
                own = table[part.slot]
                add(own, moments.now[row])
                past = own.usual if kind == _WHOLE else past
                wider = among_peers(shared, events.peers[row], kind, part.code, step, pace, False)
                part.count, part.usual = own.count, backed(own.usual, past, wider)[0]
            cell, count = table[parts[_CELL].slot], parts[_CELL].count
            note.count, note.expected, note.events = count, count, parts[_WHOLE].count
            note.since, note.now, note.clock = cell.since, moments.now[row], moments.clock[row]
            familiar = min(_FAMILIAR, parts[_WHOLE].usual / 20)
            for column in range(len(codes)):
                note.cell[column] = codes[column]
                value, rest = parts[_MARGINS + 2 * column], parts[_MARGINS + 2 * column + 1]
                expected, known = _predict(parts[_WHOLE], parts[_CELL], value, rest)
                # The event being scored is left out of the count, since it is what chose the cell.
                if min(value.usual, rest.usual) >= familiar and count - 1 > expected:
                    raw_score = math.sqrt(2 * deviance(count - 1, expected, known, pace))
                    if raw_score > note.raw_score:
                        note.raw_score, note.expected = raw_score, expected
            if events.action[row] != PEEK:
                stray, before = events.action[row] == LEARN and note.raw_score > guard, cell.fresh
                if stray:
                    distrust(cell, note.expected, pace)
                # The margins give back whatever the cell does, so that they stay its sums.
                change, cell.fresh = cell.fresh - before if stray else 1.0, before
                for kind, part in enumerate(parts):
                    table[part.slot].fresh += change
                    among_peers(shared, events.peers[row], kind, part.code, step, pace, not stray)
        # Were only the cell's own events abnormal, a lasting change would pass for fraud among ordinary ones.
        latest = worst[entity]
        if note.raw_score > guard:
            worst[entity] = note
        elif latest.raw_score and moments.clock[row] < latest.clock + pace.steps:
            notes[row] = latest
