"""The contract of a detector: what it is given, what it returns, and what it stores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array, grown
from streamdetect.stateful import State, Stateful, checked_arrays, tables_by, under

# What to do with an observation once it is scored.
PEEK = 0  # nothing
LEARN = 1  # learn it if the guard lets it through
TRUST = 2  # learn it: it is known to be normal
TOLERATE = 3  # as LEARN, but another method finds it ordinary, and so will never ask to adopt it. Only for `series`

MANY = 1000  # the most numbers, or categories, in one watch
# As the `rows` of a stored table: it has a row for each entity, or one for everyone and then for each peer group.
ENTITIES, GROUPS = "entities", "peer groups"
# The sample for an entity's adoption starts with this many observations in a row. Later ones are thinned, so that a
# flood does not push other entities out of it.
SAMPLED_WHOLE = 128
EARTH_RADIUS_KM = 6371.0
KM_PER_DEGREE = EARTH_RADIUS_KM * math.pi / 180


@dataclass(frozen=True)
class Layout:
    """What a detector's observations will hold, known from the config alone."""

    numbers: int
    categories: int = 0
    per_entity: bool = False
    direction: Literal["up", "down", "both"] = "both"
    growing: tuple[int, ...] = ()  # the numbers that can only rise while their window is open
    window: float = 0.0  # seconds; 0 when the watch has none
    step: float = 0.0
    aggregated: bool = False  # rows are windows; otherwise events, even if there is a window
    context: int = 0  # how many of the numbers, the last ones, are context and not behaviour
    against_peers: bool = False
    local_time: Callable[[Array], Array] | None = None  # to seconds on the local clock; None when there is no time
    is_holiday: Callable[[Array], Array] | None = None  # for local days, numbered from 1970
    code_of: Callable[[str], int] | None = None  # hashes a category's text to its code
    follows: bool = False  # a complete row advances sequences and windows even if its action is PEEK
    aggregates: tuple[str, ...] = ()  # each number's aggregate, such as "mean", or ""; may be empty without a window
    of_scores: bool = False  # every number is another watch's score of the same event
    pool_bytes: float = float("inf")  # for tables that only some entities earn

    def growing_mask(self) -> Array:
        return np.isin(np.arange(self.numbers), self.growing)

    def is_watched(self, departures: Array, partial: Array) -> Array:
        """Which of the first numbers' departures count. One that grows is not too low while its window is open."""
        unfinished = partial[:, None] & self.growing_mask()[: departures.shape[1]]
        return np.where(departures > 0, self.direction != "down", (self.direction != "up") & ~unfinished)


@dataclass(frozen=True)
class Inputs:
    """What a method can be given: the fewest and most numbers and categories. Any other use is refused at load."""

    numbers: tuple[int, int] = (1, MANY)
    categories: tuple[int, int] = (0, 0)
    context: tuple[int, int] = (0, 0)
    needs_time: bool = False
    needs_entity: bool = False
    own_window: bool = False  # it is given events, and keeps its own counts over the watch's `window`
    own_peers: bool = False  # it implements `against: peers` itself, since it follows each entity's sequence

    def check(self, layout: Layout) -> None:
        for wrong, problem in (
            (self.needs_time and not layout.local_time, "it needs event time; set `time`"),
            (self.needs_entity and not layout.per_entity, "it follows entities; set `by`"),
            (self.own_window and not layout.window, "it needs a `window`, such as 5m"),
            (self.own_window and layout.aggregated, "it gathers the window itself; list plain fields, not aggregates"),
            (
                layout.window and not (layout.aggregated or self.own_window),
                "in a window it scores aggregates, such as count(), mean(field) or distinct(field)",
            ),
        ):
            if wrong:
                raise ValueError(problem)
        for key, given, (fewest, most) in (
            ("fields", layout.numbers - layout.context, self.numbers),
            ("context", layout.context, self.context),
            ("categories", layout.categories, self.categories),
        ):
            if given < fewest:
                raise ValueError(f"it needs at least {fewest} in `{key}`")
            if given > most:
                raise ValueError(f"it takes at most {most} in `{key}`" if most else f"it takes no `{key}`")


class Observations(NamedTuple):
    """Events or windows in stream order, one row each."""

    values: Array  # float64 [rows, numbers]; NaN where missing
    codes: Array  # uint64 [rows, categories]; 0 where missing
    time: Array  # float64 seconds
    entity: Array  # int32 row in the detector's tables
    peers: Array  # int32 [rows, levels]: group numbers, widest first; -1 where unknown
    action: Array  # uint8: PEEK, LEARN or TRUST
    partial: Array  # bool: a window that is incomplete, so a low count means nothing
    events: Array  # float64: how many events are behind the row; 1 without a window

    @classmethod
    def of(cls, values: Array, action: int = LEARN, codes: Array | None = None) -> "Observations":
        """Rows of numbers from a single entity, a second apart."""
        rows = len(values)
        return cls(
            values=np.ascontiguousarray(values, np.float64),
            codes=np.zeros((rows, 0), np.uint64) if codes is None else np.ascontiguousarray(codes, np.uint64),
            time=np.arange(rows, dtype=np.float64),
            entity=np.zeros(rows, np.int32),
            peers=np.zeros((rows, 0), np.int32),
            action=np.full(rows, action, np.uint8),
            partial=np.zeros(rows, np.bool_),
            events=np.ones(rows),
        )

    @property
    def size(self) -> int:
        return len(self.time)

    def take(self, rows: slice | Array) -> "Observations":
        return Observations(*(column[rows] for column in self))


def happened(layout: Layout, observations: Observations) -> Array:
    """The rows that advance their entity's sequence. The others are only queries, or windows that are still open."""
    return np.asarray((observations.action != PEEK) | (layout.follows & ~observations.partial))


class Guard(NamedTuple):
    """Only an observation whose raw score lies between these is learned, so that anomalies stay out of the model."""

    low: float
    high: float


UNGUARDED = Guard(-math.inf, math.inf)


class Place(NamedTuple):
    """A point in degrees, and a radius around it."""

    latitude: float
    longitude: float
    radius_km: float = 0.0

    def km_to(self, other: "Place") -> float:
        return float(km_between(self.latitude, self.longitude, other.latitude, other.longitude))


def km_between(latitude: Any, longitude: Any, other_latitude: float, other_longitude: float) -> Any:
    """The great-circle distance, by the haversine formula, from one point or from arrays of them."""
    here, there = np.radians(latitude), np.radians(other_latitude)
    across = np.cos(here) * np.cos(there) * np.sin(np.radians(longitude - other_longitude) / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(np.sin((here - there) / 2) ** 2 + across, 1.0)))


def wrapped(degrees: Any) -> Any:
    """A longitude, or a difference of two, from -180 to 180."""
    return degrees - 360 * np.floor(degrees / 360 + 0.5)


class Explanation(NamedTuple):
    """Why an observation scored as it did.

    `expected`, `low` and `high` have an entry for each number, NaN where there is none. `weight` has one for each
    number and then for each category.
    """

    expected: Array
    low: Array  # the usual range
    high: Array
    weight: Array  # how much the field drove the score, in any unit, never negative
    against_peers: bool = False  # the entity is too new to have a usual range of its own
    remark: str = ""  # ends the summary, as in "in a tiny cluster"; {0}, {1}... stand for the fields' names
    # Like `remark`, but said instead of this observation's own values, which may be ordinary. If slow, a function.
    finding: str | Callable[[], str] = ""
    span: tuple[float, float] | None = None  # the times of the first and last observation that are abnormal together
    place: Place | None = None
    members: tuple[int, ...] = ()  # category codes, 0 for all others; they end the summary unless it says {members}
    recent: Array | None = None  # each number's running mean where that was unusual, and not its value; otherwise NaN
    conditions: tuple[tuple[int, float], ...] = ()  # of a rule, those that made it true: each one's number and limit
    method: str = ""  # that gave the score, if it is not the watch's own

    def finding_text(self) -> str:
        return self.finding() if callable(self.finding) else self.finding

    @classmethod
    def without_ranges(cls, numbers: int, weight: Array, **details: Any) -> "Explanation":
        """For a method that expects no particular value of any number."""
        unknown = np.full(numbers, np.nan)
        return cls(unknown, unknown, unknown, weight, **details)


@dataclass(slots=True)
class Explainer:
    """An `explain` that can also give many rows' usual ranges at once. See `usual_ranges`."""

    explain: Callable[[int], Explanation]
    ranges: Callable[[Array], Array]

    def __call__(self, row: int) -> Explanation:
        return self.explain(row)


def usual_ranges(explain: Callable[[int], Explanation], rows: Array, numbers: int) -> Array:
    """The `expected`, `low` and `high` of these rows' explanations, as float64 [rows, 3, numbers]."""
    if isinstance(explain, Explainer) and len(rows):
        return explain.ranges(rows)
    return np.array([explain(row)[:3] for row in rows.tolist()], np.float64).reshape(len(rows), 3, numbers)


class Assessment(NamedTuple):
    """What a detector found in some observations, with an entry for each.

    `raw_score` reads roughly like standard deviations: under 3 is ordinary, and it keeps rising with the departure.
    It is negative only where the method knows the observation to be too low, and NaN while warming up.
    `statistic` is the method's textbook quantity, which `statistic_threshold` applies to.
    `explain(row)` describes the model as it was at that row, whatever has been learned since.
    `youth`, from `youth_of`, has new entities calibrated separately, since their raw scores are distributed otherwise.
    A method that has valid p-values gives `score`, which is -log10 of them. `raw_score` then serves only the guard.
    `excluded` marks the rows that were kept out of the model, if those are not simply the ones beyond the guard.
    `uncounted` marks the rows to keep out of the calibration, since a known anomaly raises their raw scores.
    """

    raw_score: Array
    statistic: Array
    explain: Callable[[int], Explanation]
    youth: Array | None = None
    score: Array | None = None
    excluded: Array | None = None
    uncounted: Array | None = None


def youth_of(learned: Array, mature: int = 4) -> Array:
    """A class for each row, by the size of its entity's history: 2 for empty, 1 for under `mature`, 0 for more."""
    return (learned < 1).view(np.uint8) + (learned < mature).view(np.uint8)


class Parameters(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A method's `params`."""


class Detector(Stateful, ABC):
    """Scores each observation by those before it, then learns it.

    The result must not depend on how the stream is cut into calls. Work on many rows at once therefore belongs in
    `refit`, which is called at points that the stream itself fixes. What it learns is declared with `stored`.
    """

    parameters: ClassVar[type[Parameters]] = Parameters
    takes: ClassVar[Inputs] = Inputs()
    glitches = False  # its raw scores are a metric's forecast errors, for which the calibration has a prior
    first_epoch = 32  # observations to learn before the first refit
    warm_up = 24  # raw scores to calibrate on before the first score
    epoch = 131_072  # the most observations to learn between two refits
    names: ClassVar[int] = 0  # how many of the latest category values' texts to keep, if it gives `members`
    separates: ClassVar[bool] = False  # incidents and verdicts go by `members` or `place`, not by the entity alone
    recognises: ClassVar[bool] = False  # only verdicts go by them, since an entity has one such finding at a time
    accumulates: ClassVar[bool] = False  # its score grows as an anomaly lasts, so a higher one is no worse anomaly
    needs_every_event: ClassVar[bool] = False  # a thinned sample would mislead it, so it starts again without one

    def __init__(self, layout: Layout, params: Any) -> None:
        """Raise ValueError, saying why, for a layout that the method cannot serve."""
        self.takes.check(layout)
        self.layout = layout
        self.params = params

    @abstractmethod
    def assess(self, observations: Observations, guard: Guard) -> Assessment: ...

    def fit_score(self, values: Array, codes: Array) -> Array:
        """The method's own statistic for each row of a table, judged against the whole table. For a fresh detector."""
        self.reserve(1, 0)
        self.assess(Observations.of(values, TRUST, codes), UNGUARDED)
        self.refit()
        return self.assess(Observations.of(values, PEEK, codes), UNGUARDED).statistic

    def begin_query(self, blank: int | None, action: int) -> None:
        """Until its attributes are set back, PEEK rows must change no array or other value in place.

        `blank` is an entity row that stands for an entity never seen, and whose `entity_tables` are zero meanwhile.
        `action` is the one that the stream would give the rows, in case their scores depend on it.
        """
        self.layout = replace(self.layout, follows=False)

    def refit(self) -> None:
        """An epoch has ended."""
        for part in self.parts():
            part.refit()

    def parts(self) -> list["Detector"]:
        """The detectors within this one that follow the same entities. They are refitted, grown and reset with it."""
        return []

    def reserve(self, entities: int, groups: int) -> None:
        """Make room for this many entities and peer groups."""
        for rows, count in ((ENTITIES, entities), (GROUPS, groups + 1)):
            for name in tables_by(type(self), rows):
                setattr(self, name, grown(getattr(self, name), count))
        for part in self.parts():
            part.reserve(entities, groups)

    def entity_tables(self) -> list[Array]:
        """The arrays that hold a row for each entity. A row of zeros is an entity never seen."""
        own = [getattr(self, name) for name in tables_by(type(self), ENTITIES)]
        return own + [table for part in self.parts() for table in part.entity_tables()]

    def forget(self, entities: Array) -> None:
        """These rows are about to be given to other entities."""
        for part in self.parts():
            part.forget(entities)
        for table in self.entity_tables():
            table[entities] = 0

    def entity_state(self, entity: int) -> State:
        """A copy of what is known of one entity."""
        return {"rows": [table[entity : entity + 1].copy() for table in self.entity_tables()]}

    def restore_entity(self, entity: int, state: State) -> None:
        rows = [table[entity : entity + 1] for table in self.entity_tables()]
        with under("rows"):
            for row, found in zip(rows, checked_arrays(state["rows"], rows), strict=True):
                row[:] = found

    def confirm_anomaly(self, entity: int, values: list[list[float]] | None) -> None:
        """These rows were marked real, so a method that gets used to repeated anomalies must not. None undoes it."""

    def adopt(self, sample: Observations) -> bool:
        """The entities of these TRUST rows have changed for good. The rows sample their new behaviour, oldest first.

        For one entity, only its `entity_state` should change, since that is put back if the adoption is undone.
        Returns False if the method cannot do that. If they are all its entities, the whole model then starts again.
        """
        if not self.entity_tables():
            return False
        self.forget(np.unique(sample.entity))
        self.assess(sample, UNGUARDED)
        return True

    @property
    def pooled_bytes_per_entity(self) -> int:
        """The part of `bytes_per_entity` that only some entities have, within the layout's `pool_bytes`."""
        return 0

    @property
    def refused(self) -> int:
        """How often, since this process started, an entity that had earned a place in the pool found it full."""
        return 0

    @property
    def bytes_per_entity(self) -> int:
        return sum(table.itemsize * math.prod(table.shape[1:]) for table in self.entity_tables())
