"""The model behind `baseline`: a distribution for each entity's next value, and how it is learned.

An entity has a level and a dispersion. A value of weight w (the events behind it, or 1) has the variance
dispersion * V(level) / w, where V is 1 for a measurement, the level for a count and level * (1 - level) for a share.
Both are shrunk toward the entity's peers, by as much as the peers are alike (empirical Bayes).
The formulas are in docs/reference/scores.md.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import PEEK, TRUST
from streamdetect.detectors.distributions import count_z, jitter, log_tail, share_z, student_t, student_z, tail_z
from streamdetect.detectors.statistical.transforms import decimal_step, derivative, inverse, transform
from streamdetect.prefetch import AHEAD, prefetch

# A field's law. An INFLATED one is a measurement that is often exactly zero. The last two are discrete.
MEASUREMENT, INFLATED, COUNT, SHARE = range(4)

# `strength` is the degrees of freedom that the peers' dispersion is worth, or 0 if unknown. The four before it serve to
# estimate it. `second` and `fourth` are moments of the normal scores. `step` is the field's resolution.
FIELD = record(
    unit="f8", step="f8", lowest="f8", highest="f8", draws="i8", pairs="f8", past="f8", coming="f8", covariance="f8",
    strength="f8", second="f8", fourth="f8", kind="i2", law="i2", growing="i2", averaged="i2",
)  # fmt: skip
# `variance` is that of a value of weight 1. `recent` and `drift` are EWMAs of the values and of their normal scores.
# `latest` is the last value learned, or the rival of a lone first value.
# `seen` counts observations, and `count` only those in the level. `zeros` is a share, and `events` a mean.
ENTITY = record(
    mean="f8", variance="f8", latest="f8", recent="f8", seen="f4", count="f4", weight="f4", freedom="f4",
    events="f4", zeros="f4", drift="f4", drift_square="f4",
)  # fmt: skip
# `variance` is that of all the members' values, and `noise` their mean of 1 / w. `pairs` is the dispersion's weight.
GROUP = record(mean="f8", variance="f8", noise="f8", dispersion="f8", weight="f8", pairs="f8", members="f8")
# One value, transformed, with its prediction and scores. `recent` is NaN unless the drift gave the raw score.
# One that is `apart` lies past the guard. A young entity may learn it, but its groups do not.
NOTE = record(
    raw_score="f8", z="f8", value="f8", centre="f8", scale="f8", recent="f8", pooled="f8",
    seen="f4", freedom="f4", zeros="f4", events="f4", ceiling="f4", law="u1", signed="?", restart="?", apart="?",
)  # fmt: skip

_YOUNG = 4  # with fewer observations, an entity's history is as likely to be wrong as its next value
_TAIL = 10.0  # degrees of freedom of a measurement's errors: between the normal curve and the heaviest that are common
_BODY = 3.5  # scales, within which all but a few ordinary values in a thousand lie
_GROSS = 6.0  # a normal score with a chance of one in a billion, which is past any budget
_CONFLICT = 5.0  # standard errors, past which an entity's own history overrules its peers
_WEAK_PRIOR = 4.0  # degrees of freedom of the peers' dispersion, until it is known how alike they are
_TIE = 1 / 8  # what a repeated value counts for, since it says little about how far the next change will go
_FIXED_PRICE = 0.01  # the least scale of a value that seldom changes, as a share of it
_RESOLUTION = 0.4  # the least scale, in steps of the last decimal place: one step is ordinary, and three are not
_PRECISION = 1e-13  # the least scale as a share of the value: a few hundred times the rounding of a float
_NEVER_ZERO = 1000  # observations without a zero, after which a zero is judged like any other value
_HALF_WEIGHT = 8  # observations after which an entity counts half in its groups, lest a busy one stand for them all
_GROUP_MEMORY = 4096.0  # gives a group's variance to 2%
_HORIZON = 8.0  # observations in the drift, whose noise is then a quarter of one value's
_LIFT = 1.6  # a drift scores at most this power of the value's own normal score: 3 for a z of 2, and 6 for one of 3
_DRIFT_CLIP = 2.0  # a drift is winsorised at so many times its RMS to update that RMS, or a shift would hide itself
_ALLOWANCE = 0.5  # scales by which any level may wander and count for nothing, as in a CUSUM chart
_MATURE = 100.0  # observations, by which an entity's own figures outweigh a prior
_LONG_RUN = 16  # how many times longer than a level an estimate remembers, if it must not follow a ramp


class Prior(NamedTuple):
    """What an entity's peers say of it."""

    mean: float
    between: float  # the variance of their levels
    dispersion: float
    members: float


@kernel
def score_and_learn(
    values: Array, events: Array, entity: Array, peers: Array, action: Array, partial: Array,
    up: bool, down: bool, low_guard: float, high_guard: float, memory: float,
    fields: Array, entities: Array, groups: Array, raw_score: Array, statistic: Array, notes: Array, learned: Array,
) -> None:  # fmt: skip
    """A row's raw score is the most extreme over its fields and both horizons (Tippett's rule)."""
    clip = max(high_guard if up else 0.0, -low_guard if down else 0.0)
    for row in range(len(values)):
        prefetch(entities, entity[min(row + AHEAD, len(values) - 1)])
        raw_score[row], statistic[row], admitted = 0.0, 0.0, True
        for column in range(len(fields)):
            value, field, note = values[row, column], fields[column], notes[row, column]
            own = entities[entity[row], column]
            field.draws += action[row] != PEEK
            randomised = (field.law != MEASUREMENT or field.step > 1) and action[row] != PEEK
            u = jitter(field.draws * len(fields) + column) if randomised else 0.5
            note.events = max(events[row], 1.0)
            size = _assess(note, value, u, own, _prior(groups, peers, row, column, field), field)
            if math.isnan(value):
                continue
            if groups[0, column].weight < _YOUNG:  # a field that few events have held has no baseline to depart from
                note.z = note.raw_score = size = 0.0
            drift_z = 0.0
            if action[row] != PEEK:
                _follow_kurtosis(field, note.z)
                drift_z = _follow_drift(note, own, memory)
            if not (up if note.z > 0 else down and not (partial[row] and field.growing)):
                note.raw_score = 0.0
            if abs(note.raw_score) > abs(raw_score[row]):
                raw_score[row], statistic[row] = note.raw_score, note.z
            if abs(size) > clip:  # winsorised, in case it is learned
                note.value = note.centre + (note.value - note.centre) * clip / abs(size)
            note.apart = action[row] != TRUST and ((up and size > high_guard) or (down and size < low_guard))
            if own.count < _YOUNG and abs(size) < _GROSS:
                size = 0.0
            if (up and max(size, drift_z) > high_guard) or (down and min(size, drift_z) < low_guard):
                admitted = False
        learned[row] = action[row] == TRUST or (action[row] != PEEK and admitted)
        for column in range(len(fields)):
            value, own = values[row, column], entities[entity[row], column]
            if math.isnan(value) or action[row] == PEEK:
                continue
            if learned[row]:
                _learn(notes[row, column], value, own, fields[column], groups, peers, row, column, memory)
            elif own.count == 1:  # one value against one is a tie, for the next to decide
                own.latest = value


@kernel
def _variance_function(level: float, field: Any) -> float:
    return 1.0 if field.law < COUNT else max(level if field.law == COUNT else level * (1 - level), 1e-9)


@kernel
def _weight(note: Any, own: Any, field: Any) -> float:
    """An average of fewer events than usual is noisier. One of more is no steadier, as they may vary together."""
    if not field.averaged:
        return 1.0
    return np.float64(note.events if field.law == SHARE or not own.count else min(note.events, own.events))


@kernel
def _prior(groups: Array, peers: Array, row: int, column: int, field: Any) -> Prior:
    """Start from everyone. Each narrower group takes over as it gains members."""
    group = groups[0, column]
    mean, variance, noise, weight, members = group.mean, group.variance, group.noise, group.weight, group.members
    dispersion = 1.0 if field.law >= COUNT else variance / max(2 * noise, 1e-9)  # until members have come back
    dispersion = group.dispersion + (dispersion - group.dispersion) / (1 + group.pairs**2)
    for level in range(peers.shape[1]):
        group = groups[peers[row, level] + 1, column]
        if peers[row, level] >= 0 and group.members:
            doubt, apart = 1 / (1 + group.members**2), group.mean - mean
            mean = group.mean - doubt * apart
            variance = (1 - doubt) * group.variance + doubt * (variance + (1 - doubt) * apart**2)
            dispersion = group.dispersion + (dispersion - group.dispersion) * max(doubt, 1 / (1 + group.pairs**2))
            noise, weight = group.noise, group.weight
    between = max(variance - dispersion * _variance_function(mean, field) * noise, 0.0)
    return Prior(mean, between + variance / math.sqrt(1 + weight), dispersion, members)  # a standard error high


@kernel
def _assess(note: Any, value: float, u: float, own: Any, prior: Prior, field: Any) -> float:
    """Fill in the note. Returns the normal score of the value's size alone, by which the guard goes."""
    note.value, note.recent, note.seen, note.pooled = transform(value, field), math.nan, own.seen, prior.dispersion
    note.signed, note.restart = field.lowest < 0, False
    note.ceiling = 1.0 if field.highest <= 1 else 100.0 if field.highest <= 100 else math.inf
    hurdle = field.law == INFLATED and (own.zeros > 0 or own.seen < _NEVER_ZERO)
    note.zeros = (own.zeros * own.seen + 0.5) / (own.seen + 1) if hurdle else 0.0
    _predict(note, value, own, prior, field)
    # A round amount stands for any within its step.
    scored = transform(value + (u - 0.5) * field.step, field) if field.step > 1 else note.value
    size = z = normal_score(scored, u, note, field)
    if hurdle and value == 0:
        size, z = 0.0, -tail_z(math.log(u * note.zeros))
    elif abs(z) > _BODY and _is_outvoted(note.value, own, prior, field):
        note.restart, note.seen = True, 0
        _predict(note, value, own, prior, field)
        size = z = normal_score(scored, u, note, field)
    if hurdle and value > 0:
        z = tail_z(math.log1p(-note.zeros) + log_tail(z))
    note.z = note.raw_score = z
    # One event more or less, however rare, is the least that can happen. Were it kept out, no rate could be learned.
    step = 1 / note.events if note.law == SHARE else 1.0
    return 0.0 if note.law >= COUNT and abs(value - note.centre) <= step else size


@kernel
def _is_outvoted(value: float, own: Any, prior: Prior, field: Any) -> bool:
    """Whether it was a young entity's first values that were odd: this one sides with its peers, or breaks a tie."""
    rival = transform(own.latest, field) if own.count == 1 else own.mean
    with_peers = abs(value - prior.mean) < abs(own.mean - prior.mean) / 2
    return bool(0 < own.count < _YOUNG and (with_peers or abs(value - rival) < abs(own.mean - rival) / 2))


@kernel
def _predict(note: Any, value: float, own: Any, prior: Prior, field: Any) -> None:
    """Note the posterior predictive's law, centre, scale and degrees of freedom."""
    weight, freedom = (0.0, 0.0) if note.restart else (np.float64(own.weight), np.float64(own.freedom))
    dispersion, freedom = _posterior_dispersion(weight, freedom, own, prior, field)
    centre, evidence = _posterior_level(weight, dispersion, own, prior, field)
    variance = dispersion * _variance_function(centre, field)
    noise, doubt = variance / _weight(note, own, field), variance / evidence if weight else prior.between
    if not weight and doubt:  # few peers say little about how far apart levels lie (Satterthwaite)
        share = doubt / (noise + doubt)
        freedom = 1 / ((1 - share) ** 2 / freedom + share**2 / (prior.members + 1))
    # Counts that are surely under half as dispersed as chance would make them, as a heartbeat's are, are measurements.
    is_measurement = field.law < COUNT or (
        own.count >= _YOUNG and centre * note.events >= 0.5 and 2 * dispersion <= _plausible_ratios(freedom)[0]
    )
    note.centre, note.freedom, note.law = centre, freedom, field.law
    if is_measurement:
        note.law = MEASUREMENT if field.law >= COUNT else field.law
        note.scale = _resolvable(math.sqrt(noise + doubt), note, value, own, field)
    else:  # a discrete law has no degrees of freedom, so its variance is widened as Student's is
        note.scale = math.sqrt(noise * (1 + 2 / max(freedom - 2, 1.0)) + doubt)


@kernel
def _posterior_dispersion(weight: float, freedom: float, own: Any, prior: Prior, field: Any) -> tuple[float, float]:
    """The entity's dispersion shrunk toward its peers', and the degrees of freedom of the two together."""
    dispersion, strength = prior.dispersion, field.strength or _WEAK_PRIOR
    kurtosis = max((field.fourth + 3) / (field.second + 1) ** 2, 3.0)
    if field.law == COUNT and weight and dispersion > 1:
        # Bursts may multiply a rate, so an entity that is busier than its peers may well be more overdispersed.
        excess = (dispersion - 1) / _variance_function(prior.mean, field)
        dispersion = max(dispersion, 1 + excess * own.mean)
        # Normal scores hide the negative binomial's own kurtosis. Repeated values are already left out of `freedom`.
        kurtosis += 6 * excess * freedom / weight
    # A variance is less sure if the errors have a high kurtosis, as where bursts are rare and large (Box, 1953).
    freedom *= 2 / (kurtosis - 1)
    if freedom:
        own_dispersion = own.variance / _variance_function(own.mean, field)
        least, most = _plausible_ratios(freedom)
        if not least * dispersion <= own_dispersion <= most * dispersion:
            dispersion = own_dispersion / (most if own_dispersion > dispersion else least)
            strength = min(strength, _WEAK_PRIOR)
        dispersion += (own_dispersion - dispersion) * freedom / (strength + freedom)
    return dispersion, freedom + strength


@kernel
def _posterior_level(weight: float, dispersion: float, own: Any, prior: Prior, field: Any) -> tuple[float, float]:
    """The entity's mean shrunk toward its peers', and the weight of the two together."""
    variance, between = dispersion * _variance_function(prior.mean, field), prior.between
    if weight:
        error = max(variance, dispersion * _variance_function(own.mean, field)) / weight
        between = max(between, (own.mean - prior.mean) ** 2 - _CONFLICT**2 * error)
    evidence = weight + (variance + 1e-300) / (between + 1e-300)
    level = prior.mean + (own.mean - prior.mean) * weight / evidence
    if field.law >= COUNT:  # half an event keeps possible an outcome that has yet to happen (Jeffreys)
        least = 0.5 / (evidence + 1)
        level = min(max(level, least), 1 - least if field.law == SHARE else math.inf)
    return level, evidence


@kernel
def _resolvable(scale: float, note: Any, value: float, own: Any, field: Any) -> float:
    """The scale, raised if need be: data cannot be steadier than its last decimal place, or than floating point."""
    is_fixed = own.freedom < 2 * _TIE * (own.count - 1)  # six values in seven are repeats
    least = abs(own.latest) * _FIXED_PRICE if is_fixed else min(abs(own.latest), abs(value)) * _PRECISION
    if not scale < max(least, field.step) * derivative(0.0, field):  # a bound that spares most values the rest
        return scale
    least = max(least, _RESOLUTION * (1 / note.events if field.law == SHARE else decimal_step(value, field.step)))
    return max(scale, least * derivative(inverse(note.centre, field), field))


@kernel
def _plausible_ratios(freedom: float) -> tuple[float, float]:
    """How far a sample's variance may lie from the true one, as the least and greatest ratio (Wilson and Hilferty)."""
    error = _CONFLICT * math.sqrt(2 / (9 * freedom))
    return max(1 - error, 0.0) ** 3, (1 + error) ** 3


@kernel
def normal_score(value: float, u: float, note: Any, field: Any) -> float:
    """Of a transformed value under the note's prediction, an INFLATED field's zeros aside."""
    events, freedom = np.float64(note.events), np.float64(note.freedom)
    # A window's count can look steady by chance, as a rare visitor's 1, 1, 1 does, so its rise is judged as a count.
    if (note.law == COUNT and value >= 0) or (field.law == COUNT and field.growing and value > note.centre):
        return count_z(np.ceil(value), note.centre, note.scale**2, u)
    if note.law == SHARE and 0 <= value <= 1:
        excess = note.scale**2 * events / (note.centre * (1 - note.centre)) - 1
        return share_z(np.rint(value * events), events, note.centre, min(excess / max(events - 1, 1.0), 0.9), u)
    t = (value - note.centre) / note.scale
    if t < -_BODY:  # a logarithm plunges toward zero, which would set the lowest ordinary values apart
        edge = inverse(note.centre - _BODY * note.scale, field)
        t = max(t, (inverse(value, field) - edge) * derivative(edge, field) / note.scale - _BODY)  # along its tangent
    # The result is the error that would be as rare for an entity whose scale is known. Errors have a heavy tail of
    # their own, so doubt about the scale matters only while it has fewer degrees of freedom than that tail.
    if freedom > _MATURE:
        return t
    return student_t(student_z(t, freedom * _TAIL / math.sqrt(freedom**2 + _TAIL**2)), _TAIL)


@kernel
def _follow_drift(note: Any, own: Any, memory: float) -> float:
    """The second horizon: an EWMA of the entity's normal scores. Returns it less the allowance, over its long-run RMS.

    It follows values that the guard keeps out, so that they add up, but none counts for more than a gross one.
    `drift_square` is stored less 1, so that a row of zeros holds the prior: a drift varies as much as one value.
    """
    # A large drift ends at a value that lies over halfway back, so that nothing is left of an outage once it is over.
    before = 0.0 if abs(own.drift) > _BODY and note.z / own.drift < 0.5 else own.drift
    own.drift = drift = before + (min(max(note.z, -_GROSS), _GROSS) - before) / _HORIZON
    rms = math.sqrt(max(1 + own.drift_square, 1 / (2 * _HORIZON - 1)))  # at least that of independent values
    drift_z = math.copysign(max(abs(drift) - _ALLOWANCE, 0.0), drift) / rms
    own.recent = own.recent + (note.value - own.recent) / _HORIZON if abs(before) > _ALLOWANCE else note.value
    # The value must show the drift too, or the ordinary values that follow a shift would be blamed for it.
    if abs(drift_z) > abs(note.z) > 1 and drift * note.z > 0 and drift * (note.value - note.centre) > 0:
        shown = min(abs(drift_z), abs(note.z) ** _LIFT)
        note.raw_score, note.recent = math.copysign(shown, drift), own.recent if abs(note.z) < _GROSS else math.nan
    if abs(note.z) < _GROSS:
        own.seen = min(own.seen + 1.0, _LONG_RUN * memory)
        own.drift_square += (min(abs(drift), _DRIFT_CLIP * rms) ** 2 - 1 - own.drift_square) / (own.seen + _HORIZON)
    return drift_z


@kernel
def _follow_kurtosis(field: Any, z: float) -> None:
    """Of all normal scores, learned or not. The moments are stored less a normal curve's, so that zeros hold those."""
    square, rate = min(z**2, _GROSS**2), 1 / min(field.draws + _MATURE, _LONG_RUN * _GROUP_MEMORY)
    field.second += rate * (square - 1 - field.second)
    field.fourth += rate * (square**2 - 3 - field.fourth)


@kernel
def _learn(
    note: Any, value: float, own: Any, field: Any, groups: Array, peers: Array, row: int, column: int, memory: float
) -> None:
    """Welford's update, which becomes an EWMA once the memory is full."""
    field.step = decimal_step(value, field.step)
    field.lowest, field.highest = min(field.lowest, value), max(field.highest, value)
    if note.restart:
        own.count = own.weight = own.freedom = own.variance = own.mean = 0.0
    if field.law == INFLATED:
        own.zeros += ((value == 0) - own.zeros) / min(max(own.seen, 1.0), memory)
        if value == 0:
            return
    weight, discrete = _weight(note, own, field), field.law >= COUNT
    square = (note.value - own.mean) ** 2 * weight * own.weight / (own.weight + weight)
    # Pearson's residual is at a level that includes the value, or a field's first event would make it boundless.
    dispersion = square / _variance_function(note.centre + (note.value - note.centre) / field.draws, field)
    news = 1.0 if value != own.latest else 0.0 if value == 0 and discrete else _TIE
    for level in range(-1, peers.shape[1]):
        if not note.apart and (level < 0 or peers[row, level] >= 0):
            group = groups[0 if level < 0 else peers[row, level] + 1, column]
            _join(group, own, note.value, weight, dispersion, 1.0 if discrete else news)
    if news == 1 and 2 <= own.freedom < _MATURE and note.pooled > 0:
        _estimate_strength(field, own, note.value, weight, note.pooled)
    kept = 1.0 if own.count < memory else 1 - 1 / memory
    if own.count:
        own.freedom = own.freedom * kept + news
        own.variance += (square - own.variance) * (1 / np.float64(own.count) if discrete else news / own.freedom)
    own.count, own.weight, own.latest = min(own.count + 1.0, memory), own.weight * kept + weight, value
    own.mean += (note.value - own.mean) * min(weight / own.weight, 1.0)
    own.events += (note.events - own.events) / own.count


@kernel
def _join(group: Any, own: Any, value: float, weight: float, dispersion: float, news: float) -> None:
    share = _HALF_WEIGHT / (_HALF_WEIGHT + min(np.float64(own.count), _MATURE))
    group.members += own.count == 0
    group.weight = min(group.weight + share, _GROUP_MEMORY)
    rate, apart = share / group.weight, value - group.mean
    group.mean += rate * apart
    group.variance = (1 - rate) * (group.variance + rate * apart**2)
    group.noise += rate * (1 / weight - group.noise)
    if own.count:  # a large group remembers a value from each member, or its dispersion would follow the time of day
        memory = min(max(group.members, _GROUP_MEMORY), _LONG_RUN * _GROUP_MEMORY)
        group.pairs = min(group.pairs + share * news, memory)
        group.dispersion += share * news / group.pairs * (dispersion - group.dispersion)


@kernel
def _estimate_strength(field: Any, own: Any, value: float, weight: float, pooled: float) -> None:
    """The prior is worth 2 / v degrees of freedom, where v is the relative variance of the entities' dispersions.

    v is the covariance of two estimates of an entity's dispersion: from its latest step, and from the values before.
    Were a value in both, heavy tails would pass for unlike entities. They are winsorised, at four times and twice the
    peers' scale. While pairs are few v is shrunk toward 0, and it is taken a standard error high.
    """
    share = min(own.freedom / _HALF_WEIGHT, 1.0)  # a short history is mostly noise
    field.pairs = min(field.pairs + share, _LONG_RUN * _GROUP_MEMORY)
    latest, usual = transform(own.latest, field), _variance_function(own.mean, field) * pooled
    squares = own.count - 1.0 if field.law >= COUNT else np.float64(own.freedom)
    last_square = (latest - own.mean) ** 2 * own.weight / (own.count - 1.0)
    earlier = max(own.variance * squares - last_square, 0.0) / (squares - 1)  # Welford's update, undone
    past = min(earlier / usual, 4.0) - field.past
    coming, rate = min((value - latest) ** 2 * weight / 2 / usual, 16.0) - field.coming, share / field.pairs
    field.past += rate * past
    field.coming += rate * coming
    field.covariance = (1 - rate) * (field.covariance + rate * past * coming)
    unlike = max(field.covariance, 0.0) / (field.past * field.coming + 1e-9) * field.pairs / (field.pairs + _MATURE)
    error = 1 / math.sqrt(field.pairs + (_WEAK_PRIOR / 2) ** 2)
    field.strength = max(2 / (unlike + error), 1.0)  # no heavier than Cauchy's law
