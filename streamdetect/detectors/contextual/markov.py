"""An improbable step in an entity's sequence of states, by a first-order Markov chain or a finite automaton."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown, record, scrambled
from streamdetect.compiled import kernel
from streamdetect.detectors.categorical.counting import (
    NOTE,
    OWNER,
    CountingDetector,
    CountingParameters,
    history,
    score_and_learn,
)
from streamdetect.detectors.categorical.rare import Rare
from streamdetect.detectors.contract import (
    ENTITIES,
    PEEK,
    SAMPLED_WHOLE,
    Assessment,
    Explanation,
    Guard,
    Inputs,
    Layout,
    Observations,
    happened,
)
from streamdetect.detectors.shared.hash_tables import key_of
from streamdetect.stateful import stored

START = np.uint64(1)  # the state before an entity's first
_FORBIDDEN = 30.0  # a score past any budget's threshold

_WAYS = 8  # the associativity of the caches of states: an entity has one set, and the groups share `_SHARED_ROWS`
_SHARED_ROWS = 2048
_WALK = record(state="u8", origins=f"({_WAYS},)u8")


def _remark(text: str) -> Explanation:
    return Explanation.without_ranges(0, np.ones(1), remark=text)


class Automaton:
    """A finite automaton: a fixed list of the steps that a sequence may take."""

    def __init__(self, allowed: Mapping[str, Sequence[str]], layout: Layout) -> None:
        if layout.code_of is None:
            raise ValueError("`allowed` works only in a Monitor's watch")
        steps = [(layout.code_of(state), layout.code_of(then)) for state in allowed for then in allowed[state]]
        if not steps:
            raise ValueError("`allowed` lists no step. Give each state its next ones, such as {created: [paid]}")
        before, after = np.array(steps, np.uint64).T
        self.steps = scrambled(before) ^ after
        self.states = np.union1d(after, np.array([layout.code_of(state) for state in allowed], np.uint64))

    def assess(self, before: Array, after: Array) -> Assessment:
        """The raw score stays 0, so that no forbidden step is adopted. An unlisted state may lead to any listed one."""
        fine = np.where(
            np.isin(before, self.states), np.isin(scrambled(before) ^ after, self.steps), np.isin(after, self.states)
        )
        score = np.where(fine, 0.0, _FORBIDDEN)
        said = [_remark(f"a step that is {word}") for word in ("not allowed", "allowed")]
        return Assessment(np.zeros(len(after)), score * np.log2(10), lambda row: said[int(fine[row])], None, score)


class MarkovParameters(CountingParameters, frozen=True):
    values_per_entity: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 4
    allowed: dict[str, list[str]] | None = None


class Markov(CountingDetector):
    """Finds an improbable step in an entity's sequence of states, such as shipped without paid.

    Each state's successors are counted for everyone, for each peer group and for the entity, so a newcomer is judged
    by its peers. How sequences begin is learned too. It looks back one step, so it misses an odd order of common
    steps. The statistic is -log2 of the chance of a step this rare.

    `allowed`, such as {created: [paid, cancelled], paid: [shipped]}, makes it a finite automaton: every other step is
    anomalous, no listed one is, and a sequence may begin in any state named. `values` is how many steps are
    remembered, and `values_per_entity` how many more, on average, for each of an entity's eight commonest states.
    """

    parameters = MarkovParameters
    takes = Inputs(numbers=(0, 0), categories=(1, 1), own_peers=True)
    names = 1024
    needs_every_event = True  # a thinned sample has steps that never happened

    groups: Array = stored("groups")  # a cache of fixed size, and not a row for each group
    walks: Array = stored("walks", rows=ENTITIES)  # each entity's latest state, and the states in its cache
    origins: Array = stored("origins")  # the keys of the shared cache
    states: Rare = stored("states", own_rows=True)  # how rare each state is by itself

    def __init__(self, layout: Layout, params: MarkovParameters) -> None:
        super().__init__(layout, params, 1)
        self.automaton = None if params.allowed is None else Automaton(params.allowed, layout)
        self.walks = np.zeros(0, _WALK)
        # Here an owner of counts is a state together with everyone, a peer group or an entity.
        self.entities = np.zeros((0, _WAYS), OWNER)
        self.groups, self.origins = np.zeros((_SHARED_ROWS, _WAYS), OWNER), np.zeros((_SHARED_ROWS, _WAYS), np.uint64)
        self.states = Rare(replace(layout, per_entity=False), CountingParameters())

    @property
    def bytes_per_entity(self) -> int:
        return _WALK.itemsize + _WAYS * super().bytes_per_entity

    def entity_tables(self) -> list[Array]:
        return [self.walks, self.entities] if self.layout.per_entity else []

    def adopt(self, sample: Observations) -> bool:
        """Only from observations in a row. All are so in the sample of a drift, which has many entities."""
        latest = self.walks["state"][sample.entity]
        learned = super().adopt(sample if np.ptp(sample.entity) else sample.take(slice(SAMPLED_WHOLE)))
        self.walks["state"][sample.entity] = latest  # the next step is from there, and not from the sample's end
        return learned

    def fit_score(self, values: Array, codes: Array) -> Array:
        """The table is one sequence."""
        self.layout = replace(self.layout, follows=True)
        return super().fit_score(values, codes)

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        codes, before = observations.codes, np.empty(observations.size, np.uint64)
        _step(codes, observations.entity, happened(self.layout, observations), self.walks, before)
        found = (
            self.automaton.assess(before, codes[:, 0]) if self.automaton else self._count(before, observations, guard)
        )

        def explain(row: int) -> Explanation:
            said = found.explain(row)
            if before[row] == START:
                return said._replace(remark=f"from the start, {said.remark}")
            if self.layout.code_of is None:  # only a monitor knows the names
                return said
            return said._replace(remark=f"right after {{members}}, {said.remark}", members=(int(before[row]),))

        return found._replace(explain=explain)

    def _count(self, before: Array, observations: Observations, guard: Guard) -> Assessment:
        # Nothing is known of what follows an unknown state, so an attack that stayed in one would soon be learned.
        states = self.states.assess(observations, guard)
        assert states.score is not None
        own = self.layout.per_entity and not self.layout.against_peers
        owned_by = np.zeros((observations.size, 1 + observations.peers.shape[1] + own), np.int32)
        owned_by[:, 1 : 1 + observations.peers.shape[1]] = np.where(observations.peers < 0, -1, observations.peers + 1)
        self.ages = grown(self.ages, owned_by.shape[1])
        notes, (raw_score, score) = np.zeros((observations.size, 1), NOTE), np.empty((2, observations.size))
        _count_steps(
            before, np.ascontiguousarray(observations.codes), observations.entity, owned_by, observations.action,
            owned_by.shape[1] - 1 if own else -1, guard.high, self.table, self.ages, self.origins,
            self.walks["origins"], self.groups.reshape(-1, 1), self.entities.reshape(-1, 1),
            self.columns, self.totals, notes, raw_score, score,
        )  # fmt: skip
        unknown = states.raw_score > np.maximum(raw_score, guard.high)

        def explain(row: int) -> Explanation:
            if unknown[row]:
                return _remark(f"a state {states.explain(row).remark}")
            return _remark(f"a step {history(notes[row, 0], per_entity=own)}")

        score = np.where(unknown, states.score, score)
        return Assessment(np.where(unknown, states.raw_score, raw_score), score * np.log2(10), explain, score=score)


@kernel
def _step(codes: Array, entity: Array, happened: Array, walks: Array, before: Array) -> None:
    for row in range(len(codes)):
        walk = walks[entity[row]]
        before[row] = walk.state or START
        if happened[row] and codes[row, 0]:
            walk.state = codes[row, 0]


@kernel
def _owner(origins: Array, owners: Array, row: int, origin: np.uint64, learning: bool) -> int:
    """Look up the owner of the counts of steps from `origin` in one set of a cache. Learning evicts the least used."""
    weakest = row * _WAYS
    for way in range(_WAYS):
        if origins[row, way] == origin:
            return row * _WAYS + way
        if owners[row * _WAYS + way, 0].events < owners[weakest, 0].events:
            weakest = row * _WAYS + way
    if not learning:
        return -1
    origins[row, weakest % _WAYS], owner = origin, owners[weakest, 0]
    owner.serial = owner.events = owner.distinct = owner.new = owner.expected = 0
    return weakest


@kernel
def _count_steps(
    before: Array, codes: Array, entity: Array, owned_by: Array, action: Array, entity_level: int, guard: float,
    table: Array, ages: Array, shared_origins: Array, own_origins: Array, groups: Array, entities: Array,
    columns: Array, totals: Array, notes: Array, raw_score: Array, score: Array,
) -> None:  # fmt: skip
    """`owned_by` comes with group numbers, and each row is turned into owners just before it is scored."""
    for row in range(len(codes)):
        learning = action[row] != PEEK and codes[row, 0] != 0
        for level in range(owned_by.shape[1]):
            if level == entity_level:
                owned_by[row, level] = _owner(own_origins, entities, entity[row], before[row], learning)
            elif owned_by[row, level] >= 0:
                key = key_of(owned_by[row, level], before[row])
                home = int(np.int64(key >> np.uint64(32)) % _SHARED_ROWS)
                owned_by[row, level] = _owner(shared_origins, groups, home, key, learning)
        one = slice(row, row + 1)
        score_and_learn(
            codes[one], owned_by[one], action[one], entity_level, guard,
            table, ages, groups, entities, columns, totals, notes[one], raw_score[one], score[one],
        )  # fmt: skip
