"""A few parties that suddenly deal heavily among themselves."""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import ENTITIES, LEARN, PEEK, Assessment, Explanation, Inputs, Layout, Observations
from streamdetect.detectors.shared.hash_tables import home, key_of
from streamdetect.detectors.shared.tallies import (
    Decay,
    add,
    deviance,
    find,
    learn_expected,
    roll,
    table_of,
    tally,
    visit,
)
from streamdetect.detectors.shared.windowed import Slots, Timing, WindowedDetector, WindowedParameters, about
from streamdetect.prefetch import AHEAD, prefetch
from streamdetect.stateful import stored

_PAIR_PENALTY = 3.0  # off each pair's evidence, for multiple testing: among many pairs, some are high by chance
_POOLED_MEMORY = 100_000.0  # events
_EVENTS, _NEW_PAIRS = range(2)
# Pooled over all entities: first and repeated events of unexpected pairs, and the typical number of parties.
_POOLED = record(firsts="f8", repeats="f8", population="f8")
_PRIOR_EVENTS = 20.0  # events, after which an entity's own number of parties counts for more than the typical one
_NOTE = record(size="i8", count="f8", expected="f8", since="f8")

_LINKS = 8  # the most anomalous pairs that each party keeps
_MOST_MEMBERS = 16
# A party that might join: what its pairs with the members would add.
_CANDIDATE = record(party="i8", gain="f8", events="f8")


class DenseSubgraphParameters(WindowedParameters, frozen=True):
    parties: Slots = 65_536
    pairs: Slots = 262_144


class DenseSubgraph(WindowedDetector):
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
    names = 65_536

    parties: Array = stored("parties")
    pairs: Array = stored("pairs")
    links: Array = stored("links")  # for each party, the slots of its most anomalous pairs
    totals: Array = stored("totals", rows=ENTITIES)
    population: Array = stored("population", rows=ENTITIES)  # how many parties each entity has met
    pooled: Array = stored("pooled")

    def __init__(self, layout: Layout, params: DenseSubgraphParameters) -> None:
        super().__init__(layout, params)
        if layout.against_peers:
            raise ValueError("each entity's parties are its own, so it has no peers; remove `against`")
        self.parties = table_of(params.parties, code="u8", links="i4", place="i4")
        self.pairs = table_of(params.pairs, one="i4", other="i4", gain="f4", expected="f4")
        self.links = np.zeros((len(self.parties), _LINKS), np.int32)
        self.totals = np.zeros((0, 2), tally())
        self.population = np.zeros(0)
        self.pooled = np.zeros(1, _POOLED)

    def assess_window(self, observations: Observations, timing: Timing, guard: float, shared: Array) -> Assessment:
        size = observations.size
        raw_score, notes, members = np.zeros(size), np.zeros(size, _NOTE), np.empty((size, _MOST_MEMBERS), np.uint64)
        _score_and_learn(
            observations, timing, guard, self.decay, self.parties, self.pairs, self.links, self.totals, self.population,
            self.pooled, np.zeros(_MOST_MEMBERS * (_LINKS + 1) + 1, _CANDIDATE), raw_score, notes, members,
        )  # fmt: skip

        def explain(row: int) -> Explanation:
            size, count, expected, since = notes[row].item()
            named = (members[row, :size] if size else observations.codes[row]).tolist()
            finding = f"{count:,.0f} events from {{0}} to {{1}} among {{members}} (usually {about(expected)})"
            return self.explanation(finding, since, timing.now[row])._replace(members=tuple(dict.fromkeys(named)))

        return Assessment(raw_score, notes["count"] / np.maximum(notes["expected"], 1e-9), explain)


@kernel
def _count_party(parties: Array, key: np.uint64, code: np.uint64, step: int, decay: Decay) -> tuple[int, bool]:
    slot, new = visit(parties, key, step, decay)
    party = parties[slot]
    if not party.count:
        party.code, party.links = code, 0
    party.count += 1
    return slot, new


@kernel
def _score_pair(pair: Any, prior: float, totals: Array, pooled: Any, decay: Decay) -> float:
    """Set what the pair adds to a group. Returns the deviance of its repeats, which leaves out its first event.

    `prior` is the share of new pairs' events that its parties' activity would give it.
    """
    novelty, others = totals[_NEW_PAIRS].usual + 1.0, max(totals[_EVENTS].count - pair.count, 0.0) + 1
    usual = pair.usual + novelty * prior
    pair.expected = others * usual / (max(totals[_EVENTS].usual - pair.usual, 0.0) + 1)
    # Where new pairs usually have several events, repeats are weak evidence.
    again = max(pair.expected, (pooled.repeats + 1) / (pooled.firsts + 10))
    repeats = 0.0
    if pair.count - 1 > again:
        repeats = deviance(pair.count - 1, again, 1 / (1 / (usual + 1) + 1 / others), decay)
    pair.gain = repeats - _PAIR_PENALTY - (math.log(pair.expected) if pair.expected < 1 else 0.0)
    return repeats


@kernel
def _sum_up(group: Array, cost: float, parties: Array, pairs: Array, step: int, decay: Decay, note: Any) -> bool:
    """Note the group's counts. Returns False if one of the first two is only loosely attached to the others."""
    count = expected = 0.0
    since = note.since
    for one in range(len(group)):
        group[one].gain = group[one].events = 0.0
    for one in range(len(group)):
        for other in range(one + 1, len(group)):
            slot = _slot_between(group[one], group[other], parties, pairs, step, decay)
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
def _slot_between(one: Any, other: Any, parties: Array, pairs: Array, step: int, decay: Decay) -> int:
    key = _pair_key(parties[one.party].key, parties[other.party].key)
    slot = find(pairs, key)
    return slot if slot >= 0 and pairs[slot].key == key and step - pairs[slot].step < decay.steps else -1


@kernel
def _score_and_learn(
    events: Observations, timing: Timing, guard: float, decay: Decay,
    parties: Array, pairs: Array, links: Array, all_totals: Array, population: Array,
    all_pooled: Array, group: Array, raw_score: Array, notes: Array, members: Array,
) -> None:  # fmt: skip
    codes, pooled = events.codes, all_pooled[0]
    for row in range(len(notes)):
        soon = min(row + AHEAD, len(notes) - 1)
        keys = key_of(timing.owner[soon], codes[soon, 0]), key_of(timing.owner[soon], codes[soon, 1])
        prefetch(pairs, home(pairs, _pair_key(keys[0], keys[1])))
        for key in keys:
            prefetch(parties, home(parties, key))
        if not (codes[row, 0] and codes[row, 1]):
            continue
        entity, step, now, note = events.entity[row], int(timing.clock[row]), timing.now[row], notes[row]
        totals = all_totals[entity]
        for total in totals:
            roll(total, step, decay)
        add(totals[_EVENTS], now)
        keys = key_of(timing.owner[row], codes[row, 0]), key_of(timing.owner[row], codes[row, 1])
        one, one_is_new = _count_party(parties, keys[0], codes[row, 0], step, decay)
        other, other_is_new = _count_party(parties, keys[1], codes[row, 1], step, decay)
        known = population[entity] = min(population[entity] + one_is_new + other_is_new, len(parties))
        known = max(known, pooled.population * _PRIOR_EVENTS / (_PRIOR_EVENTS + totals[_EVENTS].usual), 1.0)
        slot, new = visit(pairs, _pair_key(keys[0], keys[1]), step, decay)
        pair = pairs[slot]
        add(pair, now)
        pair.one, pair.other = one, other

        # A party's share of all ends is shrunk halfway to the average, so that a newcomer's is not nothing.
        ends, even = 4 * totals[_EVENTS].usual + 1.0, 0.5 / known
        prior = 2 * (parties[one].usual / ends + even) * (parties[other].usual / ends + even)
        evidence = _score_pair(pair, prior, totals, pooled, decay)
        note.count, note.expected, note.since = pair.count, pair.expected, pair.since
        size, scoring = 0, step >= decay.steps
        if scoring and pair.gain > 0 and one != other:
            for party in (one, other):
                _link(party, slot, parties, pairs, links, step, decay)
            fewer, more = min(parties[one].links, parties[other].links), max(parties[one].links, parties[other].links)
            if fewer > 1 or (more > 1 and pair.count > 1):
                cost = math.log(known)
                size, gained = _grow(slot, cost, parties, pairs, links, step, decay, group)
                size = size if size > 2 and _sum_up(group[:size], cost, parties, pairs, step, decay, note) else 0
                evidence += gained if size else 0.0
        for member in group[:size]:
            if member.events > 1.5:
                members[row, note.size] = parties[member.party].code
                note.size += 1
        raw_score[row] = math.sqrt(2 * evidence) if scoring else 0.0

        if events.action[row] == LEARN and raw_score[row] > guard:
            learn_expected(pair, pair.expected, decay)
            for first in range(size):
                for second in range(first):
                    inner = _slot_between(group[first], group[second], parties, pairs, step, decay)
                    if inner >= 0 and pairs[inner].gain > 0:
                        learn_expected(pairs[inner], pairs[inner].expected, decay)
        elif events.action[row] != PEEK:
            for cell in (parties[one], parties[other]):
                cell.fresh += 1
            pair.fresh += 1
            totals[_EVENTS].fresh += 1
            totals[_NEW_PAIRS].fresh += new
            pooled.population += (population[entity] - pooled.population) / 256
            if scoring and pair.expected < 1:
                pooled.firsts += (pair.count < 1.5) - pooled.firsts / _POOLED_MEMORY
                pooled.repeats += (pair.count >= 1.5) - pooled.repeats / _POOLED_MEMORY


@kernel
def _pair_key(one: np.uint64, other: np.uint64) -> np.uint64:
    return key_of(1, one + other)


@kernel
def _partner(party: int, pair: Any, parties: Array, step: int, decay: Decay) -> int:
    """The pair's other end, or -1 if the pair has left the window or a slot has since changed hands."""
    other = pair.one + pair.other - party
    if step - pair.step >= decay.steps or pair.gain <= 0 or party not in (pair.one, pair.other):
        return -1
    return int(other) if pair.key == _pair_key(parties[party].key, parties[other].key) else -1


@kernel
def _link(party: int, slot: int, parties: Array, pairs: Array, links: Array, step: int, decay: Decay) -> None:
    """Remember a pair among the party's most anomalous ones."""
    held = links[party, : parties[party].links]
    for other in held:
        if other == slot:
            return
    if len(held) < _LINKS:
        links[party, len(held)] = slot
        parties[party].links += 1
        return
    weakest, least = 0, math.inf
    for place in range(_LINKS):
        gain = pairs[held[place]].gain if _partner(party, pairs[held[place]], parties, step, decay) >= 0 else 0.0
        if gain < least:
            weakest, least = place, gain
    if least <= pairs[slot].gain:
        held[weakest] = slot


@kernel
def _grow(
    seed: int, cost: float, parties: Array, pairs: Array, links: Array, step: int, decay: Decay, group: Array
) -> tuple[int, float]:
    """Grow a pair greedily into the group with the most evidence. Returns the best size, and the evidence gained.

    Each new member adds its pairs' gains, less `cost`, the log of the number of parties that it was chosen from.
    `group` holds the members in the order in which they joined, and then the candidates.
    """
    for place, party in enumerate((pairs[seed].one, pairs[seed].other)):
        group[place].party, parties[party].place = party, place
    listed, size, best_size, gained, best = 2, 0, 2, 0.0, 0.0
    while size < min(listed, _MOST_MEMBERS):
        if size >= 2:
            chosen = size
            for place in range(size + 1, listed):
                if group[place].gain > group[chosen].gain:
                    chosen = place
            gained += group[chosen].gain - cost
            if gained < best - cost:
                break
            if gained > best and group[chosen].events > 1:
                best_size, best = size + 1, gained
            group[len(group) - 1] = group[size]
            group[size] = group[chosen]
            group[chosen] = group[len(group) - 1]
            parties[group[size].party].place, parties[group[chosen].party].place = size, chosen
        party = group[size].party
        size += 1
        for slot in links[party, : parties[party].links]:
            other = _partner(party, pairs[slot], parties, step, decay)
            if other < 0:
                continue
            place = parties[other].place
            if place >= listed or group[place].party != other:
                place = parties[other].place = listed
                group[place].party, group[place].gain, group[place].events = other, 0.0, 0.0
                listed += 1
            if place >= size:
                group[place].gain += pairs[slot].gain
                group[place].events += pairs[slot].count
    return best_size, best
