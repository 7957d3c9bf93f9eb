import numpy as np
import pytest
from scipy.signal import lfilter

from streamdetect import Detector
from tests.detectors.planted import changed, only_incident, watching
from tests.streams import replay, series

RUNS = {"method": "segment", "fields": ["x"]}
RUN = slice(3000, 3200)


def noise(size=4000):
    return np.random.default_rng(0).normal(100, 5, size)


def untimed(events, **watch):
    return replay({"budget": "1/20000", "watches": {"w": RUNS | watch}}, events).incidents


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (np.minimum(noise()[RUN] + 5, 110), "averaged 10"),
        (np.maximum(noise()[RUN] - 5, 90), "averaged 9"),
        (np.resize([89, 111, 110, 90], 200), "swung more widely"),
        (101.5, "stayed at exactly 101.5"),
    ],
)
def test_it_finds_where_a_run_starts_and_ends(values, words):
    planted = changed(series(noise()), RUN, x=values)
    assert words in only_incident(RUNS, series(noise()), planted).summary
    (incident,) = untimed(planted)
    assert (incident.evidence.span.start, incident.evidence.span.end) == pytest.approx((3000, 3199), abs=15)


def test_a_run_on_the_unwatched_side_is_ignored():
    assert not untimed(changed(series(noise()), RUN, x=noise()[RUN] - 5), direction="up")


@pytest.mark.parametrize("shape", ["skewed", "leaning", "counts"])
def test_awkward_streams_stay_within_the_budget(shape):
    random = np.random.default_rng(0)
    values = {
        "skewed": random.lognormal(0, 1, 60_000),
        "leaning": lfilter([1], [1, -0.95], random.normal(size=60_000)),
        "counts": random.poisson(0.5, 60_000),
    }[shape]
    assert len(untimed(series(values))) <= 1.3 * 3


def test_against_peers_it_finds_an_entity_that_was_always_a_little_high():
    host = np.arange(8000) % 20 + 20 * (np.arange(8000) > 5000) * (np.arange(8000) % 20 == 0)
    events = series(noise(8000) + 5 * (host == 20), host=host)
    assert not replay(watching(**RUNS, by=["host"]), events).incidents
    incidents = replay(watching(**RUNS, by=["host"], against="peers"), events).incidents
    assert {incident.entity["host"] for incident in incidents} == {"20"}


def test_the_statistic_is_the_best_log_likelihood_ratio_of_any_run():
    values = noise(600)
    values[300:400] += 4
    departure = np.clip((values - values.mean()) / values.std(), -3, 3)
    ratios = 0.5 * (departure - 0.25)
    best = max(ratios[start:stop].sum() for start in range(250, 350) for stop in range(350, 450))
    statistic = Detector("segment").fit_score(values)
    assert statistic[350] == statistic.max() == pytest.approx(best)
