"""What `rare`, `compression` and `markov` share: the p-value of a category's value, from how often it was seen.

Values are counted for each owner: everyone, each peer group, and the entity. The probability of a new value is
estimated, as Good and Turing do, from how often owners with a history of that size have met one.
"""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import (
    ENTITIES,
    GROUPS,
    PEEK,
    TRUST,
    Detector,
    Guard,
    Layout,
    Observations,
    Parameters,
)
from streamdetect.detectors.shared.hash_tables import SLOT, add_count, count_of, doubled, empty_counts, key_of
from streamdetect.stateful import ANY, SchemaError, State, stored

# One owner's history of one column. `expected` is how many new values others met at the same ages.
OWNER = record(serial="i8", events="f8", distinct="f4", new="f4", expected="f4")
# Pooled over the owners of a level, by age. An owner's age is log2 of its number of events.
AGE = record(events="f8", new="f8")
AGES = 48
COLUMN = record(gap_left="i8")
TOTALS = record(owners="i8", observations="i8")
# For one value: `novelty` is the probability of a new value, and `closed` says that none was expected.
NOTE = record(p_value="f8", share="f4", novelty="f4", count="f4", events="f4", own_count="f4", closed="?")

_OPEN_SET = 4.0  # new values over the last four ages, from which on a column counts as an open set
# A group's set counts as closed only if it meets new values this many times less often than everyone does.
_CHANCE_RATIO = 10.0
_AGE_MEMORY = 1000.0  # new values, at which an age's counts are halved
_OWNER_MEMORY = 32.0  # the same for one owner
_DECLUSTERING_GAP = 32  # ordinary observations that separate one anomaly from the next


@kernel
def _z_of(p_value: float) -> float:
    """About the z that has this p-value under a normal distribution.

    Calibration never gives a z a higher score than that distribution does, so a valid p-value keeps within the budget.
    """
    twice = max(-2 * math.log(p_value), 0.0)
    return math.sqrt(twice - math.log1p(twice))


@kernel
def _age(owner: Any) -> int:
    return min(math.frexp(owner.events)[1], AGES - 1)


@kernel
def _usual_novelty(ages: Array, level: int, column: int, age: int) -> float:
    """The rate of new values among owners of about this age. A first value is always new, so it is not counted."""
    new, events = 0.5, 1.0
    for each in range(max(age - 1, 1), age + 1):
        new += ages[level, column, each].new
        events += ages[level, column, each].events
    return new / events if age else 1.0


@kernel
def _closedness(ages: Array, level: int, column: int, age: int) -> float:
    """How surely the set of values is closed: from 1, if owners of this age have long met no new one, to 0."""
    recent = older = 0.0
    for each in range(max(age - 3, 1), age + 1):
        recent += ages[level, column, each].new
    # A set that grows slowly can pause for four ages. The very first ages say nothing: every set grows then.
    for each in range(max(age - 7, 4), age - 3):
        older += ages[level, column, each].new
    return max(1 - (recent + min(older, _OPEN_SET) / 2) / _OPEN_SET, 0.0)


@kernel
def _score_for_owner(
    note: Any, owner: Any, code: np.uint64, table: Array, ages: Array, level: int, column: int
) -> None:
    """Refine the note, which so far describes the wider owners, by this owner's counts (hierarchical back-off)."""
    count, age = count_of(table, key_of(owner.serial, code)), _age(owner)
    usual = _usual_novelty(ages, level, column, age)
    unseen = novelty = min(usual * (1 + owner.new) / (1 + owner.expected), 1.0)
    if not count:
        # Counting alone never gives less than one in n. A set of values that has stopped growing is probably closed.
        closedness = _closedness(ages, level, column, age)
        if level and not note.count:  # among many owners, some escape by luck the new values that everyone meets
            closedness *= max(1 - _CHANCE_RATIO * usual / note.novelty, 0.0)
        unseen *= usual**closedness
        note.closed |= unseen < 0.5 * novelty and unseen < note.p_value
    # An upper bound on the share of events whose values are no commoner than this one.
    as_rare = owner.distinct * count / owner.events
    note.p_value = min(unseen, note.p_value) + as_rare / (1 + as_rare) * (1 - min(unseen, note.p_value))
    note.share = (1 - novelty) * count / owner.events + novelty * note.share
    note.own_count = count
    if not level:
        note.count, note.events, note.novelty = count, owner.events, novelty


@kernel
def _learn(
    owner: Any, code: np.uint64, count: int, again: bool,
    table: Array, ages: Array, level: int, column: int, totals: Any,
) -> bool:  # fmt: skip
    """Count the value, and return whether it is new.

    With a count of 0 it stays unknown, and raises the rate of new values only the first time, unless `again`.
    """
    if not owner.serial:
        totals.owners += 1
        owner.serial = totals.owners
    new, age = add_count(table, key_of(owner.serial, code), count, totals.observations), _age(owner)
    owner.events += count
    owner.distinct += new
    new |= again
    if age:
        owner.new += new
        owner.expected += _usual_novelty(ages, level, column, age)
        if owner.new > _OWNER_MEMORY:
            owner.new, owner.expected = owner.new / 2, owner.expected / 2
        pooled = ages[level, column, age]
        pooled.new += new
        pooled.events += 1
        if pooled.new > _AGE_MEMORY:
            pooled.new, pooled.events = pooled.new / 2, pooled.events / 2
    return new


@kernel
def score_and_learn(
    codes: Array, owned_by: Array, action: Array, entity_level: int, guard: float, table: Array, ages: Array,
    groups: Array, entities: Array, columns: Array, all_totals: Array, notes: Array, raw_score: Array,
    score: Array,
) -> None:  # fmt: skip
    """`owned_by` has each observation's owners, widest first: rows of `groups`, but of `entities` at `entity_level`."""
    totals = all_totals[0]
    for row in range(len(codes)):
        present, odds = 0, 0.0
        for column in range(codes.shape[1]):
            note = notes[row, column]
            note.p_value = note.novelty = 1.0
            if not codes[row, column]:
                continue
            for level in range(owned_by.shape[1]):
                at = owned_by[row, level]
                if at >= 0:
                    owner = entities[at, column] if level == entity_level else groups[at, column]
                    if owner.events:
                        _score_for_owner(note, owner, codes[row, column], table, ages, level, column)
            present, odds = present + 1, odds + 1 / note.p_value
        # The harmonic mean p-value (Wilson, 2019), which tolerates dependence between the columns.
        raw_score[row] = _z_of(present / odds) if present else math.nan
        score[row] = math.log10(odds / present) if present else math.nan
        if action[row] == PEEK:
            continue
        totals.observations += 1
        ordinary = action[row] == TRUST or not raw_score[row] > guard
        for column in range(codes.shape[1]):
            note, state, count = notes[row, column], columns[column], 1
            if ordinary:
                state.gap_left = max(state.gap_left - 1, 0)
            elif _z_of(note.p_value) > guard:
                # If no anomaly were ever learned, a field that meets a new value now and then would page for each. So
                # an isolated one is counted, and a burst is counted once however long it lasts.
                alone, state.gap_left, count = not state.gap_left, _DECLUSTERING_GAP, int(not note.closed)
                if not alone:
                    continue
            else:
                continue
            # An unknown value that keeps turning up in isolation shows that the set is open. Under `by` it must turn up
            # at different entities, so that no single one can make it normal by repetition.
            unknown, again = not count and not note.count, entity_level < 0
            for level in range(owned_by.shape[1] - 1, -1, -1):
                at = owned_by[row, level]
                if codes[row, column] and at >= 0:
                    owner = entities[at, column] if level == entity_level else groups[at, column]
                    again = _learn(
                        owner, codes[row, column], count, unknown and again, table, ages, level, column, totals
                    )


class CountingParameters(Parameters, frozen=True):
    values: Annotated[int, msgspec.Meta(ge=1024, le=100_000_000)] = 65_536
    values_per_entity: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 32


class CountingDetector(Detector):
    """Counts `width` columns of codes. The table starts with room for `values`, and grows only for entities."""

    parameters = CountingParameters
    epoch = 32_768

    table: Array = stored("table", rows=ANY)
    ages: Array = stored("ages", rows=ANY)  # by level: everyone, each level of peers, the entity
    groups: Array = stored("groups", rows=GROUPS)
    entities: Array = stored("entities", rows=ENTITIES)
    columns: Array = stored("columns")
    totals: Array = stored("totals")

    def __init__(self, layout: Layout, params: CountingParameters, width: int) -> None:
        super().__init__(layout, params)
        self.table = empty_counts(params.values)
        self.ages = np.zeros((0, width, AGES), AGE)
        self.groups = np.zeros((1, width), OWNER)
        self.entities = np.zeros((0, width), OWNER)
        self.columns = np.zeros(width, COLUMN)
        self.totals = np.zeros(1, TOTALS)

    @property
    def bytes_per_entity(self) -> int:
        each = OWNER.itemsize + SLOT.itemsize * self.params.values_per_entity
        return each * len(self.columns) if self.layout.per_entity else 0

    def restore(self, state: State) -> None:
        super().restore(state)
        if len(self.table).bit_count() != 1 or len(self.table) < self.params.values:
            raise SchemaError(f"{len(self.table)} is not a size that this table can have", "table")

    def entity_tables(self) -> list[Array]:
        """A row that is cleared gets a new serial, so its old counts are never found again."""
        return [self.entities] if self.layout.per_entity else []

    def refit(self) -> None:
        # Growing early, judged by a part of the table, keeps keys from pushing each other out meanwhile.
        if self.layout.per_entity and (self.table["key"][:1024] != 0).mean() > 0.35:
            allowed = self.params.values + self.params.values_per_entity * np.count_nonzero(self.entities["serial"])
            if 2 * self.table.size <= allowed:
                self.table = doubled(self.table)

    def count(self, codes: Array, observations: Observations, guard: Guard) -> tuple[Array, Array, Array]:
        """Each observation's raw score and score, and a note on each of its codes."""
        owners = [np.zeros(observations.size, np.int32)]
        if self.layout.per_entity:
            owners += [np.where(observations.peers < 0, -1, observations.peers + 1), observations.entity]
        owned_by = np.ascontiguousarray(np.column_stack(owners), np.int32)
        self.ages = grown(self.ages, owned_by.shape[1])
        notes, (raw_score, score) = np.zeros(codes.shape, NOTE), np.empty((2, len(codes)))
        score_and_learn(
            np.ascontiguousarray(codes), owned_by, observations.action,
            owned_by.shape[1] - 1 if self.layout.per_entity else -1, guard.high,
            self.table, self.ages, self.groups, self.entities, self.columns, self.totals, notes, raw_score, score,
        )  # fmt: skip
        return raw_score, score, notes


def history(note: np.void, *, per_entity: bool) -> str:
    """Such as "never seen in 3,000 events"."""
    overall = f"{_seen(note['count'])} in {note['events']:,.0f} events"
    if not per_entity or not note["count"] or note["own_count"] == note["count"]:
        return overall
    return f"{_seen(note['own_count'])} for it, and {overall} overall"


def _seen(count: float) -> str:
    return {0: "never seen", 1: "seen once"}.get(int(count), f"seen {count:,.0f} times")
