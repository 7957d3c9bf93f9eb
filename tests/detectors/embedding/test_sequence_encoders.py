from datetime import datetime

import numpy as np
import pytest

from streamdetect import ConfigError, Detector, InputError, Monitor
from streamdetect.detectors.embedding.sequence import SequenceAutoencoder, SequenceParameters
from streamdetect.detectors.shared.sequence_layers import Convolution, Recurrent
from tests.detectors.planted import only_incident, watching
from tests.streams import START, interleaved, replay, series

every = pytest.mark.parametrize("encoder", ["convolution", "recurrent"])


def rotor(turning, seed=0, **columns):
    """A point that goes round a circle, forward where `turning` is 1 and backward where it is -1."""
    angle = np.cumsum(0.3 * turning)
    x, y = np.random.default_rng(seed).normal([np.sin(angle), np.cos(angle)], 0.05)
    return series(x, y=y, **columns)


def watch(encoder, **more):
    return {"method": "embedding", "fields": ["x", "y"], "params": {"encoder": encoder}, **more}


@every
def test_it_finds_a_rotor_that_turns_backward_through_its_usual_places(encoder):
    turning = np.ones(3000)
    clean, turning[2800:2840] = rotor(turning), -1
    incident = only_incident(watch(encoder), clean, rotor(turning), simpler=watch("dense"))
    assert "took an unusual course over 32 values" in incident.summary
    span = incident.evidence.span
    start, end = ((datetime.fromisoformat(each).timestamp() - START) / 60 for each in (span.start, span.end))
    assert 2760 < start == end - 31 < 2840


@every
def test_an_entity_that_is_wrong_from_its_first_day_is_found_where_subsequence_learns_it(encoder):
    late = rotor(-np.ones(300), 1, pump=np.full(300, "new"))
    events = interleaved(rotor(np.ones(3000), pump=np.full(3000, "old")), late | {"ts": late["ts"] + 60 * 2700})
    each_field = {field: {"method": "subsequence", "fields": [field], "by": ["pump"]} for field in "xy"}
    assert replay(watching() | {"watches": each_field}, events).incidents == []
    assert {each.entity["pump"] for each in replay(watching(**watch(encoder, by=["pump"])), events).incidents} == {
        "new"
    }


@pytest.mark.parametrize("layer", [Convolution, Recurrent])
def test_training_brings_the_error_near_the_noise(layer):
    events = rotor(np.ones(600))
    sample = np.lib.stride_tricks.sliding_window_view(np.c_[events["x"], events["y"]], (32, 2))[:, 0].copy()
    untrained, trained = (
        SequenceAutoencoder(layer, SequenceParameters(steps=steps), sample).encode(sample.reshape(-1, 64))[1].std()
        for steps in (1, 150)
    )
    assert trained < 0.07 < 0.5 < untrained


@every
def test_a_table_gets_the_statistic_of_the_sequence_that_ends_at_each_row(encoder):
    turning = np.ones(900)
    turning[500:506] = -1
    table = {name: rotor(turning)[name] for name in "xy"}
    assert 500 <= Detector("embedding", encoder=encoder, params={"k": 40}).fit_score(table).argmax() < 540
    with pytest.raises(InputError, match="at least 1000 rows"):
        Detector("embedding", encoder=encoder, length=500).fit_score(table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"params": {"encoder": "lstm"}}, "Invalid enum value 'lstm'"),
        ({"params": {"length": 8}}, "no parameter 'length'"),
        ({"params": {"encoder": "recurrent", "per_entity": True}}, "remove `per_entity`"),
        ({"params": {"encoder": "graph"}}, "needs a `window`"),
        ({"by": ["pump"], "against": "peers"}, "remove `against`"),
    ],
)
def test_a_wrong_use_is_refused_at_load(settings, message):
    with pytest.raises(ConfigError, match=message):
        Monitor.from_config(watching(**watch("convolution") | settings))
