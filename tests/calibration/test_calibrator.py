import numpy as np
import pytest

from streamdetect.calibration.calibrator import Calibrator


def scored(calibrator, raw_score, stratum=0, entity=None, counts=True):
    size = len(raw_score)
    entity = np.arange(size) % 1000 if entity is None else np.full(size, entity)
    strata = np.full(size, stratum, np.uint8)
    return calibrator.score(
        np.array(raw_score, float), strata, entity.astype(np.int32), np.full(size, counts, np.uint8)
    )


def fitted(*samples, metrics=0):
    """A calibrator that has seen a sample in each stratum."""
    calibrator = Calibrator(metrics=metrics)
    calibrator.reserve(1000)
    for stratum, sample in enumerate(samples):
        scored(calibrator, sample, stratum)
    calibrator.refit(0)
    return calibrator


def normal(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def test_nothing_is_scored_until_enough_is_counted():
    calibrator = Calibrator()
    calibrator.reserve(1000)
    scored(calibrator, normal(20))
    scored(calibrator, normal(100), counts=False)
    calibrator.refit(24)
    assert np.isnan(scored(calibrator, normal(4))).all()
    calibrator.refit(24)
    assert np.isfinite(scored(calibrator, [1.0, np.nan])).tolist() == [True, False]


@pytest.mark.parametrize("law", ["standard_normal", "laplace", "logistic"])
def test_a_score_is_a_p_value(law):
    draw = getattr(np.random.default_rng(0), law)
    scores = scored(fitted(draw(size=50_000)), draw(size=1_000_000), counts=False)
    for level in (1, 2, 3):
        assert 0.5 < np.mean(scores > level) * 10**level < 1.3
    assert np.sum(scores > 5) <= 13


def test_sides_and_strata_have_their_own_scales():
    skewed = normal(20_000) * np.where(normal(20_000) > 0, 3, 1)
    calibrator = fitted(skewed, 3 * normal(20_000, 1))
    (below, above), (young,) = scored(calibrator, [-6, 6]), scored(calibrator, [-6], stratum=1)
    assert below > 5
    assert max(above, young) < 1.6


def test_a_constant_may_change_a_little_and_larger_changes_never_tie():
    scores = scored(fitted(np.zeros(10_000)), [0, 2.5, 9, 100, 1e6])
    assert scores[1] < 2
    assert (np.diff(scores) > 0).all()


def test_a_long_attack_counts_once_at_its_peak():
    calibrator = fitted(normal(5000))
    before = calibrator.counts.copy()
    scored(calibrator, [9.0, 2.0] * 500 + [20.0] + [9.0] * 500, entity=7)
    expected = fitted(normal(5000))
    scored(expected, [20.0])
    assert (calibrator.counts - before).sum() == 1
    np.testing.assert_array_equal(calibrator.counts, expected.counts)


def test_the_climb_to_an_attack_is_part_of_it():
    calibrator, expected = fitted(normal(5000)), fitted(normal(5000))
    scored(calibrator, [0.1, 2.5, 0.1, 1.9, 2.2, 2.6, 3.0, 3.6, 5.0], entity=7)
    scored(expected, [0.1, 2.5, 0.1, 5.0])
    np.testing.assert_array_equal(calibrator.counts, expected.counts)


def test_becoming_common_does_not_make_an_anomaly_normal():
    calibrator = fitted(normal(20_000))
    for turn in range(6):
        scored(calibrator, np.where(np.arange(20_000) % 19 == 0, 12.0, normal(20_000, turn)))
        calibrator.refit(0)
    assert scored(calibrator, [12.0])[0] > 6
    assert calibrator.guards[1] < 4


def test_any_of_a_watchs_metrics_may_glitch():
    none, one, ten = (scored(fitted(normal(5000), metrics=metrics), [8.0])[0] for metrics in (0, 1, 10))
    assert none > 5
    assert [one, ten] == pytest.approx([-np.log10(2e-4), -np.log10(2e-3)], abs=0.02)


def test_an_attack_on_a_small_stratum_does_not_raise_the_guard_of_all():
    calibrator = fitted(normal(20_000), normal(600))
    scored(calibrator, np.full(100, 12.0), stratum=1)
    scored(calibrator, normal(20_000, 1))
    calibrator.refit(0)
    assert calibrator.guards[1] < 4
