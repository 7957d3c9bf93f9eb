"""An entity whose events come like clockwork, as those of malware that asks its server for orders do.

Each interval is predicted by the median and MAD of those before it. Its likelihood under that prediction is divided by
its highest likelihood under any Poisson process, which for an interval g is 1 / (e g). The logarithms of these ratios
are summed in a CUSUM (Page, 1954). For random arrivals each ratio has a mean of at most 1, so the sum exceeds x with
a chance of at most exp(-x): it is a p-value. Forgetting, and the weights for sizes and callers, only lower it.
"""

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import (
    ENTITIES,
    TRUST,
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
from streamdetect.detectors.shared.hash_tables import key_of
from streamdetect.detectors.shared.tallies import Decay, table_of, visit
from streamdetect.stateful import stored
from streamdetect.text import readable

_KEPT, _ENOUGH = 16, 4  # the latest intervals and sizes that predict the next, and the fewest that can
_RHYTHM = record(
    intervals=f"{_KEPT}f4", sizes=f"{_KEPT}f4", beats="i8", period="f4", jitter="f4", burst_gap="f4", in_burst="i4",
    latest_event="f8", latest_beat="f8", accepted_period="f4", counted_day="i4",
    evidence="f8", since="f8", on_time="f8", total="f8", squares="f8",  # the last three sum the intervals `since`
)  # fmt: skip
_BEAT = record(period="f8", jitter="f8", since="f8", size="f8", size_scale="f8", callers="f8")
_ON_TIME, _ONE_MISSED, _AT_RANDOM = 0.8, 0.1, 0.1  # the chances of each kind of interval in a beacon
_LEAST_JITTER, _CLOCK_ERROR = 0.05, 0.3  # as a share of the period, and in seconds, as a log of whole seconds has
_MOST_JITTER = 0.75  # as a share of the period. Random arrivals have about 1, and end a rhythm
_FORGETTING = 0.99  # for each beat. It bounds the evidence, so that a weak rhythm never adds up to a strong one
_STEADY_SIZES, _VARIED_SIZES = 0.1, 0.4  # their scale as a share of their median; the weight falls from 1 to 0 between
_LONGEST_BURST = 8  # events
_LONGEST_PAUSE = 8  # periods. After a longer one a rhythm keeps its evidence, but must last anew
_MAD_TO_SCALE = 1.4826
_DAY = 86_400.0
_DAILY = Decay(steps=1, fade=0.0, memory=1 / math.log(2), tolerance=0.0)  # `usual` falls halfway to each day's count


class BeaconParameters(Parameters, frozen=True):
    shortest: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 2.0
    longest: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 43_200.0
    lasting: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 1800.0
    common: Annotated[int, msgspec.Meta(ge=2, le=1_000_000)] = 5


class Beacon(Detector):
    """Finds an entity whose events come at a steady period, with steady sizes, to a destination that few others call.

    The entity is one caller with one destination, as in `by: [source, destination, port]`. `fields` may name the size
    of an event, and `categories` the destination. It allows for jitter of up to about half the period, for missed
    beats, and for several events in quick succession on each beat. It misses a beacon among other events of the same
    entity, and cannot tell one from a harmless job that only one host runs. The statistic is the score: -log10 of the
    chance that random arrivals keep such a rhythm, weighted down for varied sizes and for other callers.

    `shortest` and `longest` bound the period, in seconds. `lasting` is for how many seconds a rhythm must have held.
    A destination that `common` entities call in a day, as they do an update server, scores nothing.
    """

    parameters = BeaconParameters
    takes = Inputs(numbers=(0, 1), categories=(0, 2), needs_time=True, needs_entity=True, own_peers=True)
    first_epoch, warm_up = 1, 0  # its p-values need no calibration
    accumulates = True

    rhythms: Array = stored("rhythms", rows=ENTITIES)
    callers: Array = stored("callers")  # of each destination, by day

    def __init__(self, layout: Layout, params: BeaconParameters) -> None:
        super().__init__(layout, params)
        if layout.against_peers or layout.direction != "both":
            raise ValueError("it compares an entity's events with random arrivals; remove `against` and `direction`")
        self.rhythms, self.callers = np.zeros(0, _RHYTHM), table_of(1 << 16 if layout.categories else 1)

    def adopt(self, sample: Observations) -> bool:
        """A sample has lost the intervals, so the period to accept is the one that each entity has now."""
        self.rhythms["accepted_period"][sample.entity] = self.rhythms["period"][sample.entity]
        return True

    def assess(self, observations: Observations, guard: Guard) -> Assessment:
        layout, params, size = self.layout, self.params, observations.size
        sizes = observations.values[:, 0].copy() if layout.numbers else np.zeros(size)
        beats, score = np.zeros(size, _BEAT), np.zeros(size)
        _follow(
            observations.time, sizes, observations.codes, observations.entity, observations.action,
            happened(layout, observations), params.shortest, params.longest, params.lasting, params.common, _DAILY,
            self.rhythms, self.callers, np.empty(_KEPT), beats, score,
        )  # fmt: skip

        def explain(row: int) -> Explanation:
            period, jitter, since, usual, scale, callers = beats[row].tolist()
            now, weight = float(observations.time[row]), np.ones(layout.numbers + layout.categories)
            weight[: layout.numbers] = not layout.categories  # so that a verdict is about the destination
            if not score[row]:
                return Explanation.without_ranges(layout.numbers, weight, finding="kept no rhythm")
            every, give_or_take = (readable(seconds, period / 10) for seconds in (period, jitter))
            finding = f"every {every} s ± {give_or_take} for {_span(now - since)}"
            finding += f", {{0}} about {readable(usual, abs(usual))}" if layout.numbers and usual else ""
            finding += f", one of {callers:.0f} callers" if callers >= 1.5 else ""
            expected, low, high = (np.full(layout.numbers, usual + scales * scale) for scales in (0, -2, 2))
            return Explanation(expected, low, high, weight, finding=finding)

        raw_score = np.sqrt(2 * math.log(10) * score)
        return Assessment(raw_score, score.copy(), explain, score=score, excluded=score > 2)


def _span(seconds: float) -> str:
    for unit, length in (("days", _DAY), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit}"
    return f"{seconds:.0f} s"


@kernel
def _sort(values: Array, count: int, centre: float, folded: bool, into: Array) -> None:
    """Insertion sort of the first values or, if `folded`, of their distances from a centre."""
    for number in range(count):
        value, place = abs(values[number] - centre) if folded else float(values[number]), number
        while place and into[place - 1] > value:
            into[place] = into[place - 1]
            place -= 1
        into[place] = value


@kernel
def _scale(values: Array, count: int, median: float, scratch: Array) -> float:
    _sort(values, count, median, True, scratch)
    return float(_MAD_TO_SCALE * scratch[count // 2])


@kernel
def _likelihood_ratio(interval: float, period: float, scale: float) -> float:
    on_time = _ON_TIME * math.exp(-(((interval - period) / scale) ** 2) / 2)
    one_missed = _ONE_MISSED * math.exp(-(((interval - 2 * period) / scale) ** 2) / 4) / math.sqrt(2)
    return (on_time + one_missed) / (scale * math.sqrt(2 * math.pi)) * math.e * interval + _AT_RANDOM


@kernel
def _add_beat(own: Any, interval: float, size: float, scratch: Array) -> None:
    own.intervals[own.beats % _KEPT], own.sizes[own.beats % _KEPT] = interval, size
    own.beats += 1
    count = min(own.beats, _KEPT)
    _sort(own.intervals, count, 0.0, False, scratch)
    # A gap under a tenth of the 83rd percentile is within a burst. The median could itself be such a gap.
    own.period, own.burst_gap = scratch[count // 2], scratch[count * 5 // 6] / 10
    own.jitter = _scale(own.intervals, count, own.period, scratch)


@kernel
def _size_weight(own: Any, size: float, beat: Any, scratch: Array) -> float:
    count = min(own.beats, _KEPT)
    _sort(own.sizes, count, 0.0, False, scratch)
    beat.size = scratch[count // 2]
    beat.size_scale = _scale(own.sizes, count, beat.size, scratch)
    scale = max(beat.size_scale, abs(size - beat.size) / 3)  # an event of an odd size is no part of the rhythm
    variation = scale / abs(beat.size) if scale else 0.0
    return float(min(max((_VARIED_SIZES - variation) / (_VARIED_SIZES - _STEADY_SIZES), 0.0), 1.0))


@kernel
def _follow(
    time: Array, sizes: Array, codes: Array, entity: Array, action: Array, happened: Array,
    shortest: float, longest: float, lasting: float, common: int, daily: Decay,
    rhythms: Array, callers: Array, scratch: Array, beats: Array, score: Array,
) -> None:  # fmt: skip
    for row in range(len(time)):
        own, beat, now = rhythms[entity[row]], beats[row], time[row]
        if not happened[row]:
            continue
        if codes.shape[1]:
            day, destination = int(now // _DAY), np.uint64(0)
            for code in codes[row]:
                destination = key_of(0, destination ^ code)
            cell = callers[visit(callers, destination, day, daily)[0]]
            cell.fresh += own.counted_day != day or not own.in_burst
            own.counted_day, cell.usual = day, max(cell.fresh, cell.usual)
            beat.callers = cell.usual

        # An event close behind another, or out of order, is part of the same beat. An endless burst is no beat.
        is_first, is_close = not own.in_burst, now - own.latest_event <= own.burst_gap
        own.in_burst = min(own.in_burst + 1, _LONGEST_BURST + 1) if is_close else 1
        own.latest_event = now
        if is_close and not is_first and own.in_burst <= _LONGEST_BURST:
            continue
        interval, own.latest_beat = max(now - own.latest_beat, 0.0), now
        if is_first:
            continue

        is_periodic = (
            own.beats >= _ENOUGH and shortest <= own.period <= longest and own.jitter <= _MOST_JITTER * own.period
        )
        scale = max(own.jitter, _LEAST_JITTER * own.period, _CLOCK_ERROR)
        ratio = _likelihood_ratio(interval, own.period, scale) if is_periodic else 0.0
        is_resumed = interval > _LONGEST_PAUSE * own.period
        if is_resumed or not own.evidence:
            own.since, own.on_time, own.total, own.squares = now if is_resumed else now - interval, 0.0, 0.0, 0.0
        is_on_time = abs(interval - own.period) < min(3 * scale, _MOST_JITTER * own.period)
        own.on_time = _FORGETTING * own.on_time + is_on_time
        own.total = _FORGETTING * own.total + is_on_time * interval
        own.squares = _FORGETTING * own.squares + is_on_time * interval**2
        own.evidence = max(_FORGETTING * own.evidence + math.log10(ratio), 0.0) if ratio else 0.0
        size = 0.0 if math.isnan(sizes[row]) else min(max(sizes[row], -1e30), 1e30)
        _add_beat(own, interval, size, scratch)
        if action[row] == TRUST and own.evidence:
            own.accepted_period = own.period
        if (
            is_on_time
            and ratio > 1
            and now - own.since >= lasting
            and abs(own.period - own.accepted_period) > own.period / 3
        ):
            rarity = max(1 - max(beat.callers - 1, 0.0) / (common - 1), 0.0) ** 2
            score[row] = own.evidence * rarity * _size_weight(own, size, beat, scratch)
            beat.period, beat.since = own.total / own.on_time, own.since
            beat.jitter = math.sqrt(max(own.squares / own.on_time - beat.period**2, 0.0))
