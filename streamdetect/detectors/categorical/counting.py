"""The mechanism behind the methods that count values for each entity, its peer groups and everyone."""

from typing import Annotated, ClassVar

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown
from streamdetect.detectors.categorical import counts
from streamdetect.detectors.categorical.rarity import AGE, AGES, COLUMN, NOTE, OWNER, TOTALS, score_and_learn
from streamdetect.detectors.contract import Detector, Explanation, Guard, Layout, Observations, Parameters


class CountingParameters(Parameters, frozen=True):
    values: Annotated[int, msgspec.Meta(ge=1024, le=100_000_000)] = 65_536
    values_per_entity: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 32


class Counting(Detector):
    """Counts `width` columns of codes. The table starts with room for `values`, and grows only for entities."""

    parameters = CountingParameters
    saved: ClassVar[tuple[str, ...]] = ("table", "ages", "groups", "entities", "columns", "totals")
    epoch = 32_768

    def __init__(self, layout: Layout, params: CountingParameters, width: int) -> None:
        super().__init__(layout, params)
        self.table = counts.empty(params.values)
        self.ages = np.zeros((0, width, AGES), AGE)  # for each level
        self.groups = np.zeros((1, width), OWNER)  # everyone, then each peer group
        self.entities = np.zeros((0, width), OWNER)
        self.columns = np.zeros(width, COLUMN)
        self.totals = np.zeros(1, TOTALS)

    @property
    def bytes_per_entity(self) -> int:
        each = OWNER.itemsize + counts.SLOT.itemsize * self.params.values_per_entity
        return each * len(self.columns) if self.layout.per_entity else 0

    def reserve(self, entities: int, groups: int) -> None:
        self.entities = grown(self.entities, entities)
        self.groups = grown(self.groups, groups + 1)

    def entity_tables(self) -> list[Array]:
        """A row that is cleared gets a new serial, so its old counts are never found again."""
        return [self.entities] if self.layout.per_entity else []

    def refit(self) -> None:
        # Growing early, judged by a part of the table, keeps keys from pushing each other out meanwhile.
        if self.layout.per_entity and (self.table["key"][:1024] != 0).mean() > 0.35:
            allowed = self.params.values + self.params.values_per_entity * np.count_nonzero(self.entities["serial"])
            if 2 * self.table.size <= allowed:
                self.table = counts.doubled(self.table)

    def count(self, codes: Array, observations: Observations, guard: Guard) -> tuple[Array, Array, Array]:
        """Each observation's oddness and surprise, and a note on each of its codes."""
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


def explanation(weight: Array, remark: str) -> Explanation:
    nothing = np.zeros(0)
    return Explanation(nothing, nothing, nothing, weight, remark=remark)


def history(note: np.void, *, per_entity: bool) -> str:
    """Such as "never seen in 3,000 events"."""
    overall = f"{_seen(note['count'])} in {note['events']:,.0f} events"
    if not per_entity or not note["count"] or note["own_count"] == note["count"]:
        return overall
    return f"{_seen(note['own_count'])} for it, and {overall} overall"


def _seen(count: float) -> str:
    return {0: "never seen", 1: "seen once"}.get(int(count), f"seen {count:,.0f} times")
