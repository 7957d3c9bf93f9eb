import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

from streamdetect import ConfigError, Detector, Monitor
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import TRUST, Layout, Observations
from tests.detectors.planted import changed, only_incident, watching
from tests.streams import interleaved, replay, series

SHAPES = {"method": "subsequence", "fields": ["x"]}


def beats(size=5000, period=50, seed=0):
    phase = 2 * np.pi * np.arange(size) / period
    return np.sin(phase) + 0.5 * np.sin(2 * phase) + np.random.default_rng(seed).normal(0, 0.05, size)


def reversed_beat(events, start=4000):
    return changed(events, slice(start, start + 50), x=events["x"][start + 50 : start : -1])


def distances(values, length, normalise):
    segments = sliding_window_view(values, length)
    if normalise != "none":
        segments = segments - segments.mean(axis=1, keepdims=True)
    if normalise == "scale":
        segments = segments / segments.std(axis=1, keepdims=True)
    apart = np.abs(np.subtract.outer(*2 * [np.arange(len(segments))]))
    return np.where(apart >= length, cdist(segments, segments), np.inf)


def test_an_incident_with_no_statistic_survives_a_restart():
    """A spike is judged by `baseline` alone, so it has no distance."""
    config = {"watches": {"w": SHAPES}}
    outcome = replay(config, changed(series(beats(4001)), slice(4000, None), x=1000.0), finish=False)
    (incident,) = Monitor.from_config(config, outcome.monitor.save()).firing()
    assert incident.evidence.statistic is None


def test_it_names_a_beat_played_backward():
    incident = only_incident(SHAPES, series(beats()), reversed_beat(series(beats())))
    assert 4000 <= incident.position < 4050
    (incident,) = replay({"watches": {"w": SHAPES}}, reversed_beat(series(beats()))).incidents
    assert incident.evidence.span.start + 63 == incident.evidence.span.end
    assert 4010 < incident.evidence.span.end < 4100


def test_the_same_fault_is_found_again():
    anomalous = replay(watching(**SHAPES), reversed_beat(reversed_beat(series(beats())), 4500)).anomalous
    assert anomalous[4500:4600].sum() >= 0.8 * anomalous[4000:4100].sum() > 30


def test_each_entity_has_its_own_shapes():
    slow, fast = (series(beats(period=period), host=np.full(5000, period)) for period in (50, 25))
    planted = interleaved(changed(slow, slice(4000, 4100), x=fast["x"][4000:4100]), fast)
    assert only_incident(SHAPES | {"by": ["host"]}, interleaved(slow, fast), planted).entity == {"host": "50"}


def test_entities_past_the_limit_are_judged_by_level():
    events = changed(series(beats(), host=np.arange(5000) % 3), 4001, x=30)
    outcome = replay(watching(**SHAPES, by=["host"], params={"entities": 2}), events)
    assert outcome.anomalous.nonzero()[0].tolist() == [4001]


@pytest.mark.parametrize("normalise", ["scale", "level", "none"])
def test_the_statistic_is_the_matrix_profile(normalise):
    values = beats(400) + 1e6
    statistic = Detector("subsequence", length=20, normalise=normalise).fit_score(values)
    np.testing.assert_allclose(statistic[19:], distances(values, 20, normalise).min(axis=1), atol=1e-5)


def test_a_full_history_forgets_its_oldest_values_and_stays_exact():
    values = np.random.default_rng(0).normal(size=2500)
    detector = catalogue.build("subsequence", Layout(1), {"length": 16, "history": 256})
    found = detector.follow(Observations.of(values[:, None], TRUST), np.zeros(2500), np.inf).statistic
    all_pairs = distances(values, 16, "scale")
    for end in range(300, 2500):
        most, fewest = (all_pairs[end - 15, end - kept : end - 15].min() for kept in (256, 224))
        assert most - 1e-6 <= found[end] <= fewest + 1e-6


@pytest.mark.parametrize(
    ("wrong", "message"), [({"params": {"length": 500}}, "4000"), ({"by": ["host"], "against": "peers"}, "`against`")]
)
def test_a_watch_that_it_cannot_serve_is_refused(wrong, message):
    with pytest.raises(ConfigError, match=message):
        Monitor.from_config(watching(**SHAPES | wrong))
