"""A few parties that suddenly deal heavily among themselves."""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.detectors.categorical.counts import key_of
from streamdetect.detectors.collective.groups import CANDIDATE, LINKS, MOST_MEMBERS, grow, link, pair_key
from streamdetect.detectors.collective.tallies import (
    Pace,
    add,
    deviance,
    distrust,
    find,
    home,
    roll,
    table_of,
    tally,
    visit,
)
from streamdetect.detectors.collective.windowed import Moments, Slots, Windowed, WindowedParameters, about
from streamdetect.detectors.contract import LEARN, PEEK, Assessment, Explanation, Inputs, Layout, Observations
from streamdetect.prefetch import AHEAD, prefetch

_FEE = 3.0  # off each pair's surprise: among a group's many pairs, some are a little high by chance
_HABIT_MEMORY = 100_000.0  # events
_EVENTS, _NEW_PAIRS = range(2)
# Over all entities: the events of pairs that were not expected in the window at all, and how many parties one knows.
_HABIT = record(firsts="f8", repeats="f8", population="f8")
_YOUTH = 20.0  # events, after which an entity's own number of parties counts for more than the typical one
_NOTE = record(size="i8", count="f8", expected="f8", since="f8")


class DenseSubgraphParameters(WindowedParameters, frozen=True):
    parties: Slots = 65_536
    pairs: Slots = 262_144


class DenseSubgraph(Windowed):
    """Finds a few parties that suddenly deal heavily among themselves, and names them.

    The categories are an event's two ends, in either order. Each pair is compared with its usual share of the window's
    events, or if it is new, with what its parties' activity suggests. An event is scored by the best group of up to 16
    that grows from its pair. It misses a thin ring in which each pair deals once; `subgraph` finds those. With `by`,
    each entity has a graph of its own. The statistic is the group's events over those expected.

    `parties` and `pairs` are how many are remembered. `tolerance` is by how much, as a fraction, a share may wander in
    the ordinary way.
    """

    parameters = DenseSubgraphParameters
    takes = Inputs(numbers=(0, 0), categories=(2, 2), needs_time=True, own_window=True, own_peers=True)
    saved = (*Windowed.saved, "parties", "pairs", "links", "totals", "population", "habit")
    names = 65_536

    def __init__(self, layout: Layout, params: DenseSubgraphParameters) -> None:
        super().__init__(layout, params)
        if layout.against_peers:
            raise ValueError("each entity's parties are its own, so it has no peers; remove `against`")
        self.parties = table_of(params.parties, code="u8", links="i4", place="i4")
        self.pairs = table_of(params.pairs, one="i4", other="i4", gain="f4", expected="f4")
        self.links = np.zeros((len(self.parties), LINKS), np.int32)
        self.totals = np.zeros((0, 2), tally())
        self.population = np.zeros(0)  # how many parties each entity has met
        self.habit = np.zeros(1, _HABIT)

    def reserve(self, entities: int, groups: int) -> None:
        super().reserve(entities, groups)
        self.totals, self.population = grown(self.totals, entities), grown(self.population, entities)

    def entity_tables(self) -> list[Array]:
        return [self.owners, self.totals, self.population]

    def judge(self, observations: Observations, moments: Moments, guard: float, shared: Array) -> Assessment:
        size = observations.size
        raw_score, notes, members = np.zeros(size), np.zeros(size, _NOTE), np.empty((size, MOST_MEMBERS), np.uint64)
        _judge(
            observations, moments, guard, self.pace, self.parties, self.pairs, self.links, self.totals, self.population,
            self.habit, np.zeros(MOST_MEMBERS * (LINKS + 1) + 1, CANDIDATE), raw_score, notes, members,
        )  # fmt: skip

        def explain(row: int) -> Explanation:
            size, count, expected, since = notes[row].item()
            named = (members[row, :size] if size else observations.codes[row]).tolist()
            finding = f"{count:,.0f} events from {{0}} to {{1}} among {{members}} (usually {about(expected)})"
            return self.explanation(finding, since, moments.now[row])._replace(members=tuple(dict.fromkeys(named)))

        return Assessment(raw_score, notes["count"] / np.maximum(notes["expected"], 1e-9), explain)


@kernel
def _meet(parties: Array, key: np.uint64, code: np.uint64, step: int, pace: Pace) -> tuple[int, bool]:
    slot, new = visit(parties, key, step, pace)
    party = parties[slot]
    if not party.count:
        party.code, party.links = code, 0
    party.count += 1
    return slot, new


@kernel
def _weigh(pair: Any, prior: float, totals: Array, habit: Any, pace: Pace) -> float:
    """Set what the pair adds to a group. Returns its surprise on its own, in which its first event has no part.

    `prior` is the share of new pairs' events that its parties' activity would give it.
    """
    novelty, others = totals[_NEW_PAIRS].usual + 1.0, max(totals[_EVENTS].count - pair.count, 0.0) + 1
    usual = pair.usual + novelty * prior
    pair.expected = others * usual / (max(totals[_EVENTS].usual - pair.usual, 0.0) + 1)
    # Where strangers tend to deal several times over, repeats say little.
    again = max(pair.expected, (habit.repeats + 1) / (habit.firsts + 10))
    repeats = 0.0
    if pair.count - 1 > again:
        repeats = deviance(pair.count - 1, again, 1 / (1 / (usual + 1) + 1 / others), pace)
    pair.gain = repeats - _FEE - (math.log(pair.expected) if pair.expected < 1 else 0.0)
    return repeats


@kernel
def _sum_up(group: Array, cost: float, parties: Array, pairs: Array, step: int, pace: Pace, note: Any) -> bool:
    """Note the group's dealings, unless one of the first two is a bystander who merely dealt with a member."""
    count = expected = 0.0
    since = note.since
    for one in range(len(group)):
        group[one].gain = group[one].events = 0.0
    for one in range(len(group)):
        for other in range(one + 1, len(group)):
            slot = _slot_between(group[one], group[other], parties, pairs, step, pace)
            if slot >= 0:
                pair = pairs[slot]
                count, expected, since = count + pair.count, expected + pair.expected, min(since, pair.since)
                for end in (one, other):
                    group[end].gain += max(pair.gain, 0.0)
                    group[end].events += pair.count
        if one < 2 and (group[one].gain < cost or group[one].events < 1.5):
            return False
    note.count, note.expected, note.since = count, expected, since
    return True


@kernel
def _slot_between(one: Any, other: Any, parties: Array, pairs: Array, step: int, pace: Pace) -> int:
    key = pair_key(parties[one.party].key, parties[other.party].key)
    slot = find(pairs, key)
    return slot if slot >= 0 and pairs[slot].key == key and step - pairs[slot].step < pace.steps else -1


@kernel
def _judge(
    events: Observations, moments: Moments, guard: float, pace: Pace,
    parties: Array, pairs: Array, links: Array, all_totals: Array, population: Array,
    habits: Array, group: Array, raw_score: Array, notes: Array, members: Array,
) -> None:  # fmt: skip
    codes, habit = events.codes, habits[0]
    for row in range(len(notes)):
        soon = min(row + AHEAD, len(notes) - 1)
        keys = key_of(moments.owner[soon], codes[soon, 0]), key_of(moments.owner[soon], codes[soon, 1])
        prefetch(pairs, home(pairs, pair_key(keys[0], keys[1])))
        for key in keys:
            prefetch(parties, home(parties, key))
        if not (codes[row, 0] and codes[row, 1]):
            continue
        entity, step, now, note = events.entity[row], int(moments.clock[row]), moments.now[row], notes[row]
        totals = all_totals[entity]
        for total in totals:
            roll(total, step, pace)
        add(totals[_EVENTS], now)
        keys = key_of(moments.owner[row], codes[row, 0]), key_of(moments.owner[row], codes[row, 1])
        one, one_is_new = _meet(parties, keys[0], codes[row, 0], step, pace)
        other, other_is_new = _meet(parties, keys[1], codes[row, 1], step, pace)
        known = population[entity] = min(population[entity] + one_is_new + other_is_new, len(parties))
        known = max(known, habit.population * _YOUTH / (_YOUTH + totals[_EVENTS].usual), 1.0)
        slot, new = visit(pairs, pair_key(keys[0], keys[1]), step, pace)
        pair = pairs[slot]
        add(pair, now)
        pair.one, pair.other = one, other

        # A party's share of all ends is pulled halfway to the average, so that a newcomer's is not nothing.
        ends, even = 4 * totals[_EVENTS].usual + 1.0, 0.5 / known
        prior = 2 * (parties[one].usual / ends + even) * (parties[other].usual / ends + even)
        evidence = _weigh(pair, prior, totals, habit, pace)
        note.count, note.expected, note.since = pair.count, pair.expected, pair.since
        size, judging = 0, step >= pace.steps
        if judging and pair.gain > 0 and one != other:
            for party in (one, other):
                link(party, slot, parties, pairs, links, step, pace)
            fewer, more = min(parties[one].links, parties[other].links), max(parties[one].links, parties[other].links)
            if fewer > 1 or (more > 1 and pair.count > 1):
                cost = math.log(known)
                size, gained = grow(slot, cost, parties, pairs, links, step, pace, group)
                size = size if size > 2 and _sum_up(group[:size], cost, parties, pairs, step, pace, note) else 0
                evidence += gained if size else 0.0
        for member in group[:size]:
            if member.events > 1.5:
                members[row, note.size] = parties[member.party].code
                note.size += 1
        raw_score[row] = math.sqrt(2 * evidence) if judging else 0.0

        if events.action[row] == LEARN and raw_score[row] > guard:
            distrust(pair, pair.expected, pace)
            for first in range(size):
                for second in range(first):
                    inner = _slot_between(group[first], group[second], parties, pairs, step, pace)
                    if inner >= 0 and pairs[inner].gain > 0:
                        distrust(pairs[inner], pairs[inner].expected, pace)
        elif events.action[row] != PEEK:
            for cell in (parties[one], parties[other]):
                cell.fresh += 1
            pair.fresh += 1
            totals[_EVENTS].fresh += 1
            totals[_NEW_PAIRS].fresh += new
            habit.population += (population[entity] - habit.population) / 256
            if judging and pair.expected < 1:
                habit.firsts += (pair.count < 1.5) - habit.firsts / _HABIT_MEMORY
                habit.repeats += (pair.count >= 1.5) - habit.repeats / _HABIT_MEMORY
