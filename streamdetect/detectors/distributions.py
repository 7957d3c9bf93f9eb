"""Tails of predictive distributions, as signed normal scores: z such that a normal value is below z as often.

A discrete value x gets the randomised p-value P(X < x) + u P(X = x), which is uniform when u is.
"""

import math

import numpy as np

from streamdetect.arrays import Array, mixed
from streamdetect.compiled import kernel

_mixed = kernel(mixed)

_JITTER_MARGIN = 1 / 32  # keeps u off 0 and 1, so that a value that is certain scores under 1.9 whatever is drawn
_FEW = 32  # up to this many terms, summing or multiplying them is quicker than a closed form
_NEGLIGIBLE = 1e-9  # a share of a sum, or a chance or an overdispersion that stands in for zero


@kernel
def jitter(draw: int) -> float:
    """A u for the draw with this number. Number them by the stream, so that batching cannot change a score."""
    bits = _mixed((np.uint64(draw) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))
    return _JITTER_MARGIN + (1 - 2 * _JITTER_MARGIN) * float(bits >> np.uint64(11)) / 2.0**53


@kernel
def tail_z(log_chance: float) -> float:
    """The z that a normal value exceeds with this chance, to within 0.0005 (Abramowitz and Stegun, 26.2.23)."""
    upper = log_chance < -math.log(2.0)
    t = math.sqrt(-2 * (log_chance if upper else math.log(max(-math.expm1(log_chance), 1e-300))))
    z = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    return z if upper else -z


@kernel
def log_tail(z: float) -> float:
    """The logarithm of the chance that a normal value exceeds z. The inverse of `tail_z`."""
    if z < 30:
        return math.log(math.erfc(z / math.sqrt(2.0)) / 2)
    return -z * z / 2 - math.log(z * math.sqrt(2 * math.pi))


@kernel
def student_z(t: float, freedom: float) -> float:
    """For Student's t, to within 5% from two degrees of freedom on (Wallace, 1959)."""
    size = min(abs(t), 1e150)
    return math.copysign((8 * freedom + 1) / (8 * freedom + 3) * math.sqrt(freedom * math.log1p(size**2 / freedom)), t)


@kernel
def student_t(z: float, freedom: float) -> float:
    """The inverse of `student_z`."""
    size = z * (8 * freedom + 3) / (8 * freedom + 1)
    return math.copysign(math.sqrt(freedom * math.expm1(size**2 / freedom)), z)


@kernel
def count_z(count: float, mean: float, variance: float, u: float) -> float:
    """For a negative binomial count. A variance under the mean is raised to it, which gives Poisson's law."""
    mean = max(mean, _NEGLIGIBLE)
    excess = max(variance / mean - 1, _NEGLIGIBLE)
    shape, odds = mean / excess, excess / (1 + excess)  # P(k + 1) = P(k) * odds * (shape + k) / (k + 1)
    log_none = -shape * math.log1p(excess)
    count = min(count, 1e150)
    if count <= _FEW:
        term, below = 1.0, 0.0  # as multiples of P(0)
        for k in range(int(count)):
            below += term
            term *= odds * (shape + k) / (k + 1)
        log_below = log_none + math.log(below + u * term)
        if log_below < -_NEGLIGIBLE:  # otherwise the upper tail is too small to be found by subtracting from 1
            return -tail_z(log_below)
        log_mass = log_none + math.log(max(term, 1e-320))
    elif shape > 2:  # below that the law is too skewed for the approximation
        return _saddlepoint_z(count + u - 0.5, mean, shape)
    else:
        log_ways = (shape - 1) * math.log(count + shape / 2) - math.lgamma(shape)
        log_mass = log_none + log_ways - count * math.log1p(1 / excess)
    if odds < (count + 1) / (count + shape + 2):
        return tail_z(log_mass + math.log(_beta_fraction(count, shape, odds) - u))
    below = count / shape * _beta_fraction(shape, count, 1 / (1 + excess))
    return -tail_z(log_mass + math.log(below + u))


@kernel
def _beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of the incomplete beta function (DLMF 8.17.22), evaluated from its far end."""
    rest = 1.0
    for m in range(_FEW, 0, -1):
        rest = 1 + m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)) / rest
        rest = 1 - (a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1)) / rest
    return 1 / rest


@kernel
def _saddlepoint_z(count: float, mean: float, shape: float) -> float:
    """Barndorff-Nielsen's r*: the signed root of the deviance, corrected for skew and for whole numbers."""
    growth = math.log1p((count - mean) / (mean + shape))
    tilt = math.log(count / mean) - growth
    root = math.copysign(math.sqrt(max(2 * (count * tilt - shape * growth), 0.0)), count - mean)
    if abs(root) < 0.01:  # the correction is 0/0 at the mean, where it tends to a sixth of the skewness
        return root + (1 + 2 * mean / shape) / (6 * math.sqrt(mean * (1 + mean / shape)))
    wald = 2 * math.sinh(tilt / 2) * math.sqrt(count) * math.sqrt(1 + count / shape)
    return root + math.log(max(wald / root, _NEGLIGIBLE)) / root


@kernel
def share_z(successes: float, trials: float, share: float, overdispersion: float, u: float) -> float:
    """For a beta-binomial count. `overdispersion` is the correlation of two trials, so 0 gives the binomial law:

    variance = trials * share * (1 - share) * (1 + (trials - 1) * overdispersion)
    """
    share = min(max(share, _NEGLIGIBLE), 1 - _NEGLIGIBLE)
    step = max(overdispersion, _NEGLIGIBLE) / max(1 - overdispersion, _NEGLIGIBLE)
    if successes <= trials * share:
        return -tail_z(_log_share_below(successes, trials, share, step, u))
    return tail_z(_log_share_below(trials - successes, trials, 1 - share, step, 1 - u))


@kernel
def _log_share_below(successes: float, trials: float, share: float, step: float, u: float) -> float:
    """Sums down from `successes`. As in Pólya's urn, each outcome adds `step` to the weight of its own kind."""
    failures = trials - successes
    fewer = min(successes, failures)
    log_mass = _log_rising(trials - fewer + 1, 1.0, fewer) - _log_rising(1.0, 1.0, fewer)
    log_mass += _log_rising(share, step, successes) + _log_rising(1 - share, step, failures)
    term, below = 1.0, u  # as multiples of P(successes)
    while successes >= 1 and term > _NEGLIGIBLE * below:
        term *= successes * (1 - share + failures * step) / ((failures + 1) * (share + (successes - 1) * step))
        below += term
        successes, failures = successes - 1, failures + 1
    return log_mass - _log_rising(1.0, step, trials) + math.log(below)


@kernel
def _log_rising(first: float, step: float, factors: float) -> float:
    """The logarithm of first * (first + step) * (first + 2 step) * ..."""
    if factors > _FEW / 2:
        return factors * math.log(step) + math.lgamma(first / step + factors) - math.lgamma(first / step)
    product = 1.0
    for factor in range(int(factors)):
        product *= first + factor * step
    return math.log(product)


def fisher(scores: Array) -> Array:
    """Each row's scores as one, by Fisher's method: the sum of k independent -ln p is Gamma(k). NaN is left out."""
    known, total = np.count_nonzero(~np.isnan(scores), axis=1), np.nansum(scores, axis=1)
    powers = np.arange(1, scores.shape[1])
    log_terms = np.cumsum(np.log(np.maximum(total[:, None] * math.log(10), _NEGLIGIBLE) / powers), axis=1)
    log_sum = np.logaddexp.reduce(np.where(powers < known[:, None], log_terms, -np.inf), axis=1, initial=0.0)
    return np.asarray(np.maximum(total - log_sum / math.log(10), 0.0))
