"""Any method on arrays or data frames, as a batch or as a stream."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import LEARN, PEEK, TRUST, Layout, Observations
from streamdetect.detectors.contract import Detector as Method
from streamdetect.detectors.scorer import Scorer, Scores
from streamdetect.detectors.supervised.base import SupervisedDetector
from streamdetect.detectors.supervised.examples import (
    ANOMALOUS,
    LABEL_UPDATE,
    NORMAL,
    UNLABELLED,
    Examples,
    LabelUpdates,
)
from streamdetect.errors import ConfigError, InputError
from streamdetect.events.decoder import count_rows, read_column
from streamdetect.library.table import Table, columns_of, holds_names, is_matrix, read, read_matrix
from streamdetect.monitor.features.entities import EntityTable
from streamdetect.state.migrations import FORMAT, migrated
from streamdetect.stateful import State

MOST_ENTITIES = 1_000_000
Direction = Literal["up", "down", "both"]


class Reason(NamedTuple):
    """Why a row scored as it did."""

    shares: dict[str, float]  # of the score, by field, largest first
    usual: dict[str, tuple[float, float]]  # the usual range of each number
    statistic: float  # the method's own
    remark: str


class Detector:
    """One method, such as `Detector("lof", k=20)`.

    `X` is a table of rows by fields: an array, a list of rows, a data frame or a dict of columns. A data frame's
    columns of text are categories, and so is all of `X` for a method that takes no numbers. The first streaming call
    fixes the fields. Streaming scores are -log10 of the chance of a row this extreme, and NaN while
    warming up.
    """

    def __init__(self, method: str = "auto", *, direction: Direction = "both", **params: Any) -> None:
        if direction not in ("up", "down", "both"):
            raise ConfigError(f"direction must be 'up', 'down' or 'both', not {direction!r}.")
        self.method, self.direction = str(method), direction
        self.params = {name: value.item() if isinstance(value, np.generic) else value for name, value in params.items()}
        if method != "auto":
            try:
                catalogue.parameters(self.method, self.params)
            except ValueError as error:
                raise ConfigError(str(error)) from None
        self._takes_numbers = method == "auto" or catalogue.variant(self.method, self.params).takes.numbers[1] > 0
        self._fields: list[str] = []
        self._categories: list[str] = []
        self._entities = EntityTable(MOST_ENTITIES)
        self._scorer: Scorer | None = None
        self._latest: Scores | None = None

    def __repr__(self) -> str:
        settings = self.params | ({} if self.direction == "both" else {"direction": self.direction})
        return f"Detector({', '.join([repr(self.method), *(f'{name}={each!r}' for name, each in settings.items())])})"

    @property
    def takes_labels(self) -> bool:
        return self.method in catalogue.LEARN_FROM_LABELS

    def fit_score(self, X: Any, categories: Any = None) -> Array:  # noqa: N803
        """The method's own statistic for each row, judged against the whole table. Streaming calls are unaffected."""
        table = self._read(X, categories, flat=True)
        if len(table.values) < 3:
            raise InputError(f"fit_score needs at least 3 rows to compare, but X has {len(table.values)}.")
        if len(gaps := np.argwhere(np.isnan(table.values))):
            row, column = gaps[0]
            raise InputError(
                f"fit_score needs finite numbers, but {table.fields[column]} is missing or infinite in row {row}. "
                "Fill or drop such rows, or use score_and_learn, which scores a row on the fields that it has."
            )
        layout = Layout(len(table.fields), len(table.categories), direction=self.direction)
        return self._build(layout).fit_score(table.values, table.codes)

    def score(self, X: Any, categories: Any = None, entities: Any = None) -> Array:  # noqa: N803
        """Score rows by what was learned so far, and learn nothing."""
        return self._stream(X, categories, entities, PEEK)

    def learn(
        self, X: Any, categories: Any = None, entities: Any = None, *, normal: bool = False, labels: Any = None  # noqa: N803
    ) -> None:  # fmt: skip
        """Learn the rows that do not look anomalous, or all of them if they are known to be `normal`.

        A method that learns from `labels` takes one for each row: 1 for anomalous, 0 for normal, None for unknown.
        """
        self._stream(X, categories, entities, TRUST if normal else LEARN, labels)

    def score_and_learn(self, X: Any, categories: Any = None, entities: Any = None, *, labels: Any = None) -> Array:  # noqa: N803
        """Score each row by those before it, then learn it and its label. How rows are cut makes no difference."""
        return self._stream(X, categories, entities, LEARN, labels)

    def explain(self, row: int = -1) -> Reason:
        """Explain a row of the latest streaming call."""
        if self._latest is None:
            raise InputError("There is nothing to explain yet. Call score or score_and_learn first.")
        rows = len(self._latest.score)
        if not -rows <= row < rows:
            raise InputError(f"There is no row {row}: the latest call had {rows}.")
        if np.isnan(self._latest.score[row]):
            raise InputError(f"Row {row} was not scored: it is empty, or the detector was still warming up.")
        explanation, names = self._latest.explain(row % rows), self._fields + self._categories
        shares = explanation.weight / (explanation.weight.sum() or 1.0)
        ranges = zip(self._fields, explanation.low.tolist(), explanation.high.tolist(), strict=True)
        return Reason(
            {names[column]: float(shares[column]) for column in np.argsort(-shares, kind="stable")},
            {name: (low, high) for name, low, high in ranges if low <= high},
            float(self._latest.statistic[row]),
            ", ".join(filter(None, (explanation.finding_text(), explanation.remark))).format(
                *names, members="", window=""
            ),
        )

    def __getstate__(self) -> State:
        """Plain data, so that a pickle names no class that may be renamed, and no fitted model need be picklable."""
        learned = self._scorer and {
            "fields": self._fields,
            "categories": self._categories,
            "per_entity": self._scorer.detector.layout.per_entity,
            "entities": self._entities.state(),
            "model": self._scorer.state(),
            "examples": _examples(self._scorer).state() if self.takes_labels else None,
        }
        settings = {"method": self.method, "direction": self.direction, "params": self.params}
        return {"format": FORMAT, **settings, "learned": learned}

    def __setstate__(self, state: State) -> None:
        state = migrated("library", state, state.get("format", 1))  # format 1 had no number here
        Detector.__init__(self, state["method"], direction=state["direction"], **state["params"])
        if learned := state["learned"]:
            scorer = self._start(learned["fields"], learned["categories"], per_entity=learned["per_entity"])
            if learned["examples"]:
                _examples(scorer).restore(learned["examples"])
            scorer.restore(learned["model"])
            self._entities.restore(learned["entities"])

    def _start(self, fields: list[str], categories: list[str], *, per_entity: bool) -> Scorer:
        self._scorer = Scorer(self._build(Layout(len(fields), len(categories), per_entity, self.direction)))
        self._fields, self._categories = fields, categories
        return self._scorer

    def _build(self, layout: Layout) -> Method:
        method = catalogue.automatic(layout) if self.method == "auto" else self.method
        try:
            return catalogue.build(method, layout, self.params)
        except ValueError as error:
            given = f"It was given {layout.numbers} numbers and {layout.categories} categories."
            raise ConfigError(f"{str(error).replace('`fields`', 'X').rstrip('.')}. {given}") from None

    def _read(self, given: Any, categories: Any, *, flat: bool) -> Table:
        if categories is None and self._takes_numbers and is_matrix(given):
            return read_matrix(given, "x")
        numbers = columns_of(given, "X", "x", flat=flat)
        names = columns_of(categories, "categories", "c", flat=True)
        if shared := sorted(numbers.keys() & names.keys()):
            raise InputError(f"{shared[0]} is in both X and categories. Keep it in one.")
        if not self._takes_numbers:
            return read({}, numbers | names)
        if isinstance(given, Mapping) or hasattr(given, "columns"):
            # Once known, a column keeps its kind: in a few rows, a category can be all gaps.
            known = dict.fromkeys(self._fields, False) | dict.fromkeys(self._categories, True)
            texts = [name for name in numbers if (known[name] if name in known else holds_names(numbers[name]))]
            names = {name: numbers.pop(name) for name in texts} | names
        return read(numbers, names)

    def _stream(self, given: Any, categories: Any, entities: Any, action: int, labels: Any = None) -> Array:
        # Alone, a flat array could be one row as well as one field.
        flat = categories is not None or entities is not None or len(self._fields + self._categories) == 1
        table = self._read(given, categories, flat=flat)
        keys = None if entities is None else _keys(entities, len(table.values))
        if labels is not None and not self.takes_labels:
            raise InputError(f"{self.method} takes no labels. These do: {', '.join(catalogue.LEARN_FROM_LABELS)}.")
        known = np.full(len(table.values), NORMAL if action == TRUST else UNLABELLED)
        known = known if labels is None else _labels(labels, known)
        scorer = self._scorer or self._start(table.fields, table.categories, per_entity=keys is not None)
        if scorer.detector.layout.per_entity != (keys is not None):
            raise InputError("Pass `entities` in every streaming call or in none.")
        values, codes = self._as_before(table)
        observations = Observations.of(values, action, codes)
        blank = np.isnan(values).all(axis=1) & ~codes.any(axis=1)
        observations.action[blank] = PEEK
        observations.time[:] += scorer.seen
        if keys is not None:
            observations.entity[:] = self._rows_of(keys, learning=action != PEEK)
            observations.action[keys == 0] = PEEK
            scorer.reserve(1 << len(self._entities).bit_length(), 0)
        is_taught = self.takes_labels and action != PEEK
        self._latest = _taught(scorer, observations, known) if is_taught else scorer.score(observations)
        self._latest.score[blank] = np.nan
        return self._latest.score.copy()

    def _as_before(self, table: Table) -> tuple[Array, Array]:
        if (table.fields, table.categories) == (self._fields, self._categories):
            return table.values, table.codes
        if (set(table.fields), set(table.categories)) != (set(self._fields), set(self._categories)):
            raise InputError(
                f"The first call had {_listed(self._fields, self._categories)}, "
                f"but this one has {_listed(table.fields, table.categories)}. Pass the same, or make a new Detector."
            )
        return (
            table.values[:, [table.fields.index(name) for name in self._fields]],
            table.codes[:, [table.categories.index(name) for name in self._categories]],
        )

    def _rows_of(self, keys: Array, *, learning: bool) -> Array:
        """Row 0 stands for every unknown entity, and nothing is learned in it."""
        rows = self._entities.find(keys)
        if learning and len(unknown := keys[(rows < 0) & (keys != 0)]):
            if len(self._entities) + len(np.unique(unknown)) > MOST_ENTITIES:
                raise InputError(f"A Detector holds up to {MOST_ENTITIES:,} entities. A Monitor evicts idle ones.")
            rows, _ = self._entities.place(keys, np.zeros(len(keys)))
        return rows + 1


def _examples(scorer: Scorer) -> Examples:
    assert isinstance(scorer.detector, SupervisedDetector)
    return scorer.detector.examples


def _taught(scorer: Scorer, observations: Observations, labels: Array) -> Scores:
    """Each label is in force from the next row on. No later label can come, so only labelled rows are kept."""
    examples, counted = _examples(scorer), observations.action != PEEK
    first, labelled = scorer.seen, counted & (labels != UNLABELLED)
    positions = first + np.cumsum(counted) - counted  # a row that is not learned has that of the next
    updates = np.zeros(np.count_nonzero(labelled), LABEL_UPDATE)
    updates["position"], updates["label"] = positions[labelled], labels[labelled]
    updates["before"] = updates["position"] + 1
    examples.begin(first, LabelUpdates(updates, labelled[counted], first, 1.0))
    examples.expect(positions, labelled)
    scores = scorer.score(observations)
    examples.end(scorer.seen, scorer.seen)
    return scores


def _labels(given: Any, otherwise: Array) -> Array:
    columns = columns_of(given, "labels", "labels", flat=True)
    if len(columns) != 1 or count_rows(columns) != len(otherwise):
        raise InputError(f"labels must be one column, with 1, 0 or None for each of the {len(otherwise)} rows.")
    column = read_column(columns, next(iter(columns)), len(otherwise))
    if len(wrong := np.flatnonzero(~(column.missing | np.isin(column.numbers, (0, 1))))):
        raise InputError(
            f"A label is 1 for anomalous, 0 for normal or None, but row {wrong[0]} has {column.value(wrong[0])!r}."
        )
    return np.select([column.numbers == 1, column.numbers == 0], [ANOMALOUS, NORMAL], otherwise)


def _keys(entities: Any, rows: int) -> Array:
    columns = columns_of(entities, "entities", "entities", flat=True)
    if len(columns) != 1 or count_rows(columns) != rows:
        raise InputError(f"entities must be one column, with a name for each of the {rows} rows.")
    return read_column(columns, next(iter(columns)), rows).codes


def _listed(fields: list[str], categories: list[str]) -> str:
    kinds = [(kind, names) for kind, names in (("numbers", fields), ("categories", categories)) if names]
    return " and ".join(
        f"{kind} [{', '.join(names[:8])}{', ...' * (len(names) > 8)}] ({len(names)})" for kind, names in kinds
    )
