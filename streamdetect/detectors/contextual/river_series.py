"""`series` with a River forecaster or regressor as its model, which forecasts each value and then learns it.

Such a model cannot be saved without a pickle. What is saved is the values that it has learned, and replaying them
gives the very same model. To bound them, and the model's own growth, it starts again from the latest `memory` of them
whenever there are twice as many.
"""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from streamdetect.arrays import Array
from streamdetect.detectors.contract import (
    LEARN,
    TRUST,
    UNGUARDED,
    Assessment,
    Detector,
    Explanation,
    Guard,
    Inputs,
    Layout,
    Observations,
    Parameters,
    happened,
)
from streamdetect.detectors.shared import river_models
from streamdetect.detectors.shared.points import Scaling, signed_largest
from streamdetect.detectors.statistical.baseline import Baseline, BaselineParameters
from streamdetect.stateful import State, checked_array, stored, under

_FIRST = 64  # values before a model is made. It is made anew as they double, with a better scaling
_FEWEST_ERRORS = 32  # before a forecast is believed
_LIMIT = 20.0  # in scales: no value is learned, or forecast, farther from the median
_LEAST_ERROR = 0.01  # in scales
_WINSORISED = 5.0  # times the usual error


class RiverSeriesParameters(Parameters, frozen=True):
    model: river_models.ModelSpec = "river.linear_model.LinearRegression"
    lags: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 8
    memory: Annotated[int, msgspec.Meta(ge=100, le=100_000)] = 2000
    entities: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 256


class _Forecaster:
    """One field of one entity. The River model works on scaled values."""

    def __init__(self, params: RiverSeriesParameters, values: Array, scaled_by: int) -> None:
        """Learns the values, with a scaling from the first so many."""
        self.model, self.features = river_models.build(params.model), {}
        if not river_models.is_forecaster(self.model):
            autoregression = river_models.build({"river.time_series.SNARIMAX": {"p": params.lags, "d": 0, "q": 0}})
            autoregression.regressor, self.model = self.model, autoregression
            self.features = {"constant": 1.0}  # an intercept; some regressors also fail on a first value with no lags
        known = values[:scaled_by][~np.isnan(values[:scaled_by])]
        self.is_ready = 2 * len(known) > scaled_by
        scaling = Scaling(known[:, None] if self.is_ready else np.zeros((1, 1)), "both")
        self.centre, self.scale = float(scaling.centre[0]), float(scaling.scale[0])
        self.usual = float(scaling.low[0]), float(scaling.high[0])
        self.origin = 0.0 if getattr(self.model, "multiplicative", False) else self.centre
        # Where values repeat, as a count's or a price's do, the least step is no anomaly.
        self.least = self.scale * (1.0 if 2 * np.count_nonzero(known == self.centre) > len(known) else _LEAST_ERROR)
        self.expected, self.variance, self.errors, self.skipped = math.nan, 0.0, 0, 0
        for value in values.tolist():
            self.learn(value)

    @property
    def deviation(self) -> float:
        """Of the next error, or NaN. It grows as a random walk's over skipped values, up to that of the values."""
        if self.errors < _FEWEST_ERRORS:
            return math.nan
        one_step = max(math.sqrt(self.variance), self.least)
        return max(one_step, min(one_step * math.sqrt(1 + self.skipped), self.scale))

    def learn(self, value: float) -> None:
        """For NaN it learns its own forecast, which keeps it in step with its seasons."""
        if not self.is_ready:
            return
        self.skipped = self.skipped + 1 if math.isnan(value) else 0
        if self.skipped:
            value = self.centre if math.isnan(self.expected) else min(max(self.expected, self.usual[0]), self.usual[1])
        value = self._limited(value)
        if not (self.skipped or math.isnan(self.expected)):
            error = abs(value - self.expected)
            if self.errors >= _FEWEST_ERRORS:
                error = min(error, _WINSORISED * self.deviation)
            self.errors += 1  # the first errors, of a model that has learned little, are forgotten quickly
            self.variance += (error**2 - self.variance) * min(4 / self.errors, 1.0)
        try:
            self.model.learn_one((value - self.origin) / self.scale, self.features)
            self.expected = self._limited(self.origin + self.scale * float(self.model.forecast(1, [self.features])[0]))
        except (ArithmeticError, IndexError, np.linalg.LinAlgError):  # it has diverged, or has not seen a whole season
            self.expected = math.nan

    def _limited(self, value: float) -> float:
        return min(max(value, self.centre - _LIMIT * self.scale), self.centre + _LIMIT * self.scale)


class RiverSeries(Detector):
    """Finds a value far from what one of River's forecasters or regressors predicts from the values before it.

    `model` is a name, or {name: arguments}. A regressor is given the last `lags` values. Each field of each entity has
    a model of its own, which goes by order and ignores time, and runs at River's speed. The statistic is the error of
    the forecast, in standard deviations of such errors. An anomalous value is not learned.

    A model knows the last `memory` to twice `memory` values, which should span several seasons. Only the first
    `entities` have models. `baseline` judges the others, and an entity that is new.
    """

    parameters = RiverSeriesParameters
    takes = Inputs(own_peers=True)
    first_epoch, warm_up = Baseline.first_epoch, Baseline.warm_up

    baseline: Baseline = stored("baseline")
    learned: dict[int, Array] = stored("learned")  # by entity, [values, fields]; NaN where one was missing or excluded

    def __init__(self, layout: Layout, params: RiverSeriesParameters) -> None:
        super().__init__(layout, params)
        if layout.against_peers:
            raise ValueError("it forecasts each entity from its own past; remove `against`")
        river_models.check(params.model, forecasters=True)
        self.baseline, self.learned = Baseline(layout, BaselineParameters()), {}
        self._forecasters: dict[int, list[_Forecaster]] = {}

    def parts(self) -> list[Detector]:
        return [self.baseline]

    def forget(self, entities: Array) -> None:
        super().forget(entities)
        for entity in entities[entities < self.params.entities].tolist():
            self.learned.pop(entity, None)
            self._forecasters.pop(entity, None)

    def restore(self, state: State) -> None:
        super().restore(state)
        with under("learned"):
            self.learned = {entity: self._checked(values) for entity, values in self.learned.items()}
        self._forecasters = {}

    def entity_state(self, entity: int) -> State:
        return super().entity_state(entity) | {"learned": self._learned_by(entity).copy()}

    def restore_entity(self, entity: int, state: State) -> None:
        self.forget(np.array([entity]))
        super().restore_entity(entity, state)
        self.learned[entity] = self._checked(state["learned"])

    def fit_score(self, values: Array, codes: Array) -> Array:
        """Each row by those before it, in order, and 0 until the model is ready."""
        self.reserve(1, 0)
        return np.nan_to_num(self.assess(Observations.of(values, TRUST), UNGUARDED).statistic)

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        plain, forecasts = self.baseline.compare(observations, guard)
        values, action, limit = observations.values, observations.action, max(guard.high, -guard.low)
        errors = forecasts["raw_score"].copy()  # by field, in standard deviations
        expected, deviation = np.full((2, *values.shape), np.nan)
        advances = happened(self.layout, observations)
        for row in np.flatnonzero(observations.entity < self.params.entities).tolist():
            entity = int(observations.entity[row])
            for field, own in enumerate(self._forecasters_of(entity)):
                if not math.isnan(own.expected + own.deviation):
                    expected[row, field], deviation[row, field] = own.expected, own.deviation
                    errors[row, field] = (values[row, field] - own.expected) / own.deviation
            if advances[row]:
                passes = (action[row] == TRUST) | ((action[row] == LEARN) & ~(np.abs(errors[row]) > limit))
                self._learn(entity, np.where(passes & ~observations.partial[row], values[row], np.nan))

        errors = np.nan_to_num(errors * self.layout.is_watched(errors, observations.partial))
        is_forecast = ~np.isnan(expected)
        alone = ~is_forecast.any(axis=1)

        def explain(row: int) -> Explanation:
            if alone[row]:
                return plain.explain(row)
            ranges = expected[row] + np.outer([0, -2, 2], deviation[row])
            middle, low, high = np.where(is_forecast[row], ranges, plain.explain(row)[:3])
            return Explanation(middle, low, high, np.minimum(np.abs(errors[row]), 1e150) ** 2)

        stratum = alone * (1 if plain.youth is None else 1 + (plain.youth > 0))
        raw_score, statistic = np.where(alone, [plain.raw_score, plain.statistic], signed_largest(errors))
        return Assessment(raw_score, statistic, explain, stratum.astype(np.uint8))

    def _learn(self, entity: int, row: Array) -> None:
        for own, value in zip(self._forecasters_of(entity), row.tolist(), strict=False):
            own.learn(value)
        learned = np.vstack([self._learned_by(entity), row])
        if len(learned) >= 2 * self.params.memory or self._scaled_by(len(learned)) > self._scaled_by(len(learned) - 1):
            del self._forecasters[entity]
            learned = learned[-self.params.memory :]
        self.learned[entity] = learned

    def _forecasters_of(self, entity: int) -> list[_Forecaster]:
        if entity not in self._forecasters:
            learned = self._learned_by(entity)
            first = self._scaled_by(len(learned))
            self._forecasters[entity] = [_Forecaster(self.params, each, first) for each in learned.T] if first else []
        return self._forecasters[entity]

    def _scaled_by(self, count: int) -> int:
        """How many of so many values there were when the models were last made."""
        if count >= self.params.memory:
            return int(self.params.memory)
        return 1 << (count.bit_length() - 1) if count >= _FIRST else 0

    def _learned_by(self, entity: int) -> Array:
        return self.learned.get(entity, np.zeros((0, self.layout.numbers)))

    def _checked(self, values: Any) -> Array:
        return checked_array(values, np.zeros((0, self.layout.numbers)), any_rows=True)
