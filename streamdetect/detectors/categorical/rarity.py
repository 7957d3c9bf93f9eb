"""The kernel behind `rare` and `compression`: the chance of a value this rare, from everyone down to the entity."""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.categorical.counts import add, count_of, key_of
from streamdetect.detectors.contract import PEEK, TRUST

# One owner's history of one column. `expected` is how many new values others met at the same ages.
OWNER = record(serial="i8", events="f8", distinct="f4", new="f4", expected="f4")
# What all the owners of a level met at one age, an age being an octave of events.
AGE = record(events="f8", new="f8")
AGES = 48
COLUMN = record(cooling="i8")
TOTALS = record(owners="i8", observations="i8")
NOTE = record(chance="f8", share="f4", novelty="f4", count="f4", events="f4", own_count="f4", settled="?")

_UNSETTLED = 4.0  # new values over the last four ages, from which on a column is known to keep meeting them
_LUCK = 10.0  # times fewer new values than everyone meets, that chance does not explain
_PRECISE = 1000.0  # new values, past which an age starts to forget
_HABIT = 32.0  # the same for one owner
_COOLING = 32  # ordinary observations that part one anomaly from the next


@kernel
def oddness_of(chance: float) -> float:
    """About where a normal curve has this chance, in standard deviations.

    Calibration never claims more than that curve does, so an honest chance keeps the watch within its budget.
    """
    twice = max(-2 * math.log(chance), 0.0)
    return math.sqrt(twice - math.log1p(twice))


@kernel
def _age(owner: Any) -> int:
    return min(math.frexp(owner.events)[1], AGES - 1)


@kernel
def _usual_novelty(ages: Array, level: int, column: int, age: int) -> float:
    """How often owners of about this age meet a new value. A first value is always new, and says nothing."""
    new, events = 0.5, 1.0
    for each in range(max(age - 1, 1), age + 1):
        new += ages[level, column, each].new
        events += ages[level, column, each].events
    return new / events if age else 1.0


@kernel
def _settledness(ages: Array, level: int, column: int, age: int) -> float:
    """From 1, if owners of this age have long met nothing new, to 0."""
    recent = older = 0.0
    for each in range(max(age - 3, 1), age + 1):
        recent += ages[level, column, each].new
    # A set that grows slowly can pause for four ages. The very first ages say nothing: every set grows then.
    for each in range(max(age - 7, 4), age - 3):
        older += ages[level, column, each].new
    return max(1 - (recent + min(older, _UNSETTLED) / 2) / _UNSETTLED, 0.0)


@kernel
def _judge(note: Any, owner: Any, code: np.uint64, table: Array, ages: Array, level: int, column: int) -> None:
    """Narrow the note, so far that of the wider owners, to this one."""
    count, age = count_of(table, key_of(owner.serial, code)), _age(owner)
    usual = _usual_novelty(ages, level, column, age)
    unseen = novelty = min(usual * (1 + owner.new) / (1 + owner.expected), 1.0)
    if not count:
        # Counting alone never gives less than one in n. A set of values that has stopped growing is probably closed.
        settledness = _settledness(ages, level, column, age)
        if level and not note.count:  # among many owners, some escape by luck the new values that everyone meets
            settledness *= max(1 - _LUCK * usual / note.novelty, 0.0)
        unseen *= usual**settledness
        note.settled |= unseen < 0.5 * novelty and unseen < note.chance
    # The values no commoner than this one cannot together make up more of the events than this.
    as_rare = owner.distinct * count / owner.events
    note.chance = min(unseen, note.chance) + as_rare / (1 + as_rare) * (1 - min(unseen, note.chance))
    note.share = (1 - novelty) * count / owner.events + novelty * note.share
    note.own_count = count
    if not level:
        note.count, note.events, note.novelty = count, owner.events, novelty


@kernel
def _learn(
    owner: Any, code: np.uint64, count: int, again: bool,
    table: Array, ages: Array, level: int, column: int, totals: Any,
) -> bool:  # fmt: skip
    """Say whether the value is new. With a count of 0 it stays unknown, and counts as new once, or else `again`."""
    if not owner.serial:
        totals.owners += 1
        owner.serial = totals.owners
    new, age = add(table, key_of(owner.serial, code), count, totals.observations), _age(owner)
    owner.events += count
    owner.distinct += new
    new |= again
    if age:
        owner.new += new
        owner.expected += _usual_novelty(ages, level, column, age)
        if owner.new > _HABIT:
            owner.new, owner.expected = owner.new / 2, owner.expected / 2
        pooled = ages[level, column, age]
        pooled.new += new
        pooled.events += 1
        if pooled.new > _PRECISE:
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
            note.chance = note.novelty = 1.0
            if not codes[row, column]:
                continue
            for level in range(owned_by.shape[1]):
                at = owned_by[row, level]
                if at >= 0:
                    owner = entities[at, column] if level == entity_level else groups[at, column]
                    if owner.events:
                        _judge(note, owner, codes[row, column], table, ages, level, column)
            present, odds = present + 1, odds + 1 / note.chance
        # The harmonic mean of chances stays honest however the columns depend on each other.
        raw_score[row] = oddness_of(present / odds) if present else math.nan
        score[row] = math.log10(odds / present) if present else math.nan
        if action[row] == PEEK:
            continue
        totals.observations += 1
        ordinary = action[row] == TRUST or not raw_score[row] > guard
        for column in range(codes.shape[1]):
            note, state, count = notes[row, column], columns[column], 1
            if ordinary:
                state.cooling = max(state.cooling - 1, 0)
            elif oddness_of(note.chance) > guard:
                # Were no surprise ever learned, a field that meets a new value now and then would page for each.
                # So one that stands alone counts, and an attack counts once however long it lasts.
                alone, state.cooling, count = not state.cooling, _COOLING, int(not note.settled)
                if not alone:
                    continue
            else:
                continue
            # A value that nobody knows, yet that keeps turning up alone, is no attack but a sign that the set is open.
            # Under `by` it must turn up at different entities, so that no one of them can wear its way in.
            unknown, again = not count and not note.count, entity_level < 0
            for level in range(owned_by.shape[1] - 1, -1, -1):
                at = owned_by[row, level]
                if codes[row, column] and at >= 0:
                    owner = entities[at, column] if level == entity_level else groups[at, column]
                    again = _learn(
                        owner, codes[row, column], count, unknown and again, table, ages, level, column, totals
                    )
