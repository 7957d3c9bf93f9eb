"""The texts behind entity rows and category codes, for incidents that name what earlier events held."""

import re
from collections.abc import Container, Iterable, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, grown
from streamdetect.config import WatchConfig
from streamdetect.events import Batch, Column
from streamdetect.monitor.features.entities import entity_keys, row_copy
from streamdetect.stateful import SchemaError, State, Stateful, stored

LONGEST_NAME = 256
_KEPT, _CUT = LONGEST_NAME - 17, re.compile("…([0-9a-f]{16})")  # the start of a longer text, and what follows that
FORGOTTEN = "(no longer known)"


def cut_name(text: str | None) -> str:
    """A long text ends in its code, so that two of them still differ and `code_of` can tell whose name it is."""
    if not text or len(text) <= LONGEST_NAME:
        return text or ""
    return f"{text[:_KEPT]}…{Column([text]).codes[0]:016x}"


def code_of(name: str) -> int:
    """The code of the whole text, even if the name was cut."""
    cut = _CUT.fullmatch(name, _KEPT)
    return int(cut[1], 16) if cut else int(Column([name]).codes[0])


def key_of_entity(names: Iterable[str]) -> int:
    """From its value of each field in `by`, as incidents give them."""
    return int(entity_keys([np.array([code_of(name)], np.uint64) for name in names], 1)[0])


def texts_at(fields: list[str], batch: Batch, step: int) -> list[str]:
    return [cut_name(batch.column(field).text(step)) for field in fields]


class EntityNames(Stateful):
    """Each entity's name and peer groups, kept because a window can close long after its events have gone."""

    peers: Array = stored("peers", rows="entities")
    texts: list[list[str]] = stored("texts")  # for each field of `by` and then of `peers`, by entity row
    # For each other field of `group`, the first value that each entity was seen with.
    grouped: dict[str, list[str]] = stored("grouped")

    def __init__(self, config: WatchConfig, group_fields: Sequence[str]) -> None:
        self._by, self._fields = config.by, config.by + config.peers
        self.peers = np.zeros((0, len(config.peers)), np.int32)
        self.texts = [[] for _ in self._fields]
        self.grouped = {field: [] for field in group_fields if config.by and field not in self._fields}
        self._lacking = np.zeros((0, len(self.grouped)), np.bool_)  # where `grouped` has no value yet
        self._arrived: dict[tuple[str, int], int] = {}  # the steps of the values that came with the current events
        self.bytes_per_entity = 4 * len(config.peers) + 72 * (len(self._fields) + len(self.grouped))

    def restore(self, state: State) -> None:
        fields = list(self.grouped)  # `group` may have been edited
        super().restore(state)
        self.grouped = {field: self.grouped.get(field, [""] * len(self.peers)) for field in fields}
        lists, count = [*self.texts, *self.grouped.values()], len(self._fields) + len(fields)
        if list(map(len, lists)) != [len(self.peers)] * count:
            raise SchemaError(f"expected {count} lists of {len(self.peers)} names", "texts")
        lacking = [[not text for text in texts] for texts in self.grouped.values()]
        self._lacking = np.array(lacking, np.bool_).reshape(len(fields), len(self.peers)).T.copy()

    def reserve(self, entities: int) -> None:
        self.peers, self._lacking = grown(self.peers, entities), grown(self._lacking, entities)
        for texts in (*self.texts, *self.grouped.values()):
            texts.extend([""] * (entities - len(texts)))

    def copy_for(self, entity: int | None) -> "EntityNames":
        own = copy(self)
        own.peers, own.grouped = row_copy(self.peers, entity), {}
        own.texts = [["" if entity is None else texts[entity]] for texts in self.texts]
        return own

    def add(self, batch: Batch, steps: Array, entities: Array, peers: Array) -> None:
        """Take the names of new entities from their first events, which are at `steps`."""
        self.peers[entities] = peers
        for field, texts in zip(self._fields, self.texts, strict=True):
            for entity, text in zip(entities.tolist(), batch.column(field).take(steps).texts, strict=True):
                texts[entity] = cut_name(text)

    def add_grouped(self, batch: Batch, entity: Array, new: Array) -> None:
        """Take in the next events. Steps of earlier ones can no longer be asked about."""
        self._arrived = {}
        for column, (field, texts) in enumerate(self.grouped.items() if len(batch) else ()):
            self._lacking[entity[new], column] = True
            for row in entity[new].tolist():
                texts[row] = ""
            steps = np.flatnonzero((entity >= 0) & self._lacking[entity, column] & ~batch.column(field).missing)
            rows, first = np.unique(entity[steps], return_index=True)
            self._lacking[rows, column] = False
            values = batch.column(field).take(steps[first]).texts
            for row, step, text in zip(rows.tolist(), steps[first].tolist(), values, strict=True):
                texts[row], self._arrived[field, row] = cut_name(text), step

    def name(self, entity: int) -> list[str]:
        return [texts[entity] for texts in self.texts[: len(self._by)]]

    def columns(self, wanted: Container[str], entities: Array) -> dict[str, Column]:
        """These entities' values, for those fields of `by` and `peers` that are wanted."""
        return {
            field: Column(list(map(texts.__getitem__, entities.tolist())))
            for field, texts in zip(self._fields, self.texts, strict=True)
            if field in wanted
        }

    def known(self, entity: int, step: int) -> dict[str, str]:
        """Its value of each field, as far as that was known at this step."""
        grouped = [pair for pair in self.grouped.items() if self._arrived.get((pair[0], entity), step) <= step]
        return {field: texts[entity] for field, texts in (*zip(self._fields, self.texts, strict=True), *grouped)}


class _Generation(NamedTuple):
    start: int  # the step at which it began
    older: dict[int, str]
    newer: dict[int, str]
    arrived: dict[int, int]  # the step at which `newer` gained each code, for those gained in the current events


class CategoryNames(Stateful):
    """A cache of two generations, which knows at least the latest `limit` texts and at most twice as many.

    It answers as it would have at any step of the current events, so that batching cannot alter an incident.
    """

    older: dict[int, str] = stored("older")
    newer: dict[int, str] = stored("newer")

    def __init__(self, categories: list[str], limit: int) -> None:
        self._categories, self._limit = categories, limit
        self.older, self.newer = {}, {}
        self._generations = [_Generation(0, {}, {}, {})]

    def add(self, batch: Batch, codes: Array, entity: Array) -> None:
        """Take in the next events. Steps of earlier ones can no longer be asked about."""
        if not self._limit:
            return
        self._generations = [_Generation(0, self.older, self.newer, {})]
        codes, start = np.where(entity[:, None] >= 0, codes, np.uint64(0)), 0
        while start < len(codes):
            _, older, newer, arrived = self._generations[-1]
            stop, latest = start + self._limit, -1
            distinct, first = np.unique(codes[start:stop], return_index=True)
            pairs = zip(first.tolist(), distinct.tolist(), strict=True)
            for place, code in sorted(pair for pair in pairs if pair[1] and pair[1] not in newer):
                row, column = divmod(place, len(self._categories))
                step = start + row
                if len(newer) >= self._limit and step > latest:
                    self.older, self.newer = newer, {}
                    self._generations.append(_Generation(step, self.older, self.newer, {}))
                    stop = step
                    break
                newer[code] = older.get(code) or texts_at([self._categories[column]], batch, step)[0]
                arrived[code] = latest = step
            start = stop

    def text(self, code: int, step: int) -> str:
        if not code:
            return "other values"
        _, older, newer, arrived = next(each for each in reversed(self._generations) if each.start <= step)
        return (arrived.get(code, step) <= step and newer.get(code)) or older.get(code, FORGOTTEN)
