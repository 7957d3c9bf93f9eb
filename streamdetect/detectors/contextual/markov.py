"""An improbable step in an entity's sequence of states."""

from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown, record
from streamdetect.compiled import kernel
from streamdetect.detectors.categorical.counting import Counting, CountingParameters, explanation, history
from streamdetect.detectors.categorical.counts import key_of
from streamdetect.detectors.categorical.rare import Rare
from streamdetect.detectors.categorical.rarity import NOTE, OWNER, score_and_learn
from streamdetect.detectors.contextual.automaton import START, Automaton
from streamdetect.detectors.contract import PEEK, Assessment, Explanation, Guard, Inputs, Layout, Observations
from streamdetect.detectors.following import happened

_WAYS = 8  # the states whose successors an entity remembers, and the places that a state may take in the shared table
_SHARED_ROWS = 2048
_WALK = record(state="u8", origins=f"({_WAYS},)u8")


class MarkovParameters(CountingParameters, frozen=True):
    values_per_entity: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 4
    allowed: dict[str, list[str]] | None = None


class Markov(Counting):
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
    saved = (*Counting.saved, "walks", "origins", "states")
    names = 1024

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

    def reserve(self, entities: int, groups: int) -> None:
        self.walks, self.entities = grown(self.walks, entities), grown(self.entities, entities)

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
                return explanation(np.ones(1), f"a state {states.explain(row).remark}")
            return explanation(np.ones(1), f"a step {history(notes[row, 0], per_entity=own)}")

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
    """Which of a row's owners stands for the origin. To learn a new origin, the least used gives way."""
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
