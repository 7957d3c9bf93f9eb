"""What holds for every method that learns from labels, once it has some."""

from functools import cache

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from streamdetect import Monitor
from streamdetect.detectors.catalogue import LEARN_FROM_LABELS
from streamdetect.stateful import pack
from tests.labelled import WAIT, config_with, payments, replay_labelled
from tests.streams import assert_same, replay

pytestmark = pytest.mark.parametrize("method", LEARN_FROM_LABELS)
LEARNED = 8000


def config_for(method, **settings):
    return config_with(w={"method": method, "fields": ["x", "y"], **settings}) | {"budget": "1/2000"}


@cache
def learned(method):
    return replay_labelled(config_for(method), payments(LEARNED)).monitor.save()


def carry_on(method, events):
    monitor = Monitor.from_config(config_for(method), learned(method))
    monitor.label(events["id"][events["fraud"]], at=events["ts"][events["fraud"]] + WAIT / 2)
    return monitor.process(events)


def test_labels_find_what_the_method_misses_without_them_and_stay_within_the_budget(method):
    events = payments(10_000, 1, LEARNED)
    result, fraud = carry_on(method, events), events["fraud"]
    assert average_precision_score(fraud, result.score) > 0.98
    assert result.anomalous[fraud].mean() > 0.95
    assert result.anomalous[~fraud].sum() <= 1.3 * 10_000 / 2000
    assert np.mean(result.score[~fraud] > 2) < 0.013
    assert "labelled anomalous" in next(each for each in result.incidents if fraud[each.position - LEARNED]).summary

    unaided = replay(config_for(method) | {"labels": None}, events)
    assert unaided.anomalous[fraud].mean() < 0.5
    assert unaided.monitor.status()[0].awaits_labels


def test_scores_keep_up_with_normal_events_that_drift_toward_the_anomalies(method):
    random, size = np.random.default_rng(0), 40_000
    events = payments(size)
    events["x"] = np.where(events["fraud"], 5, np.linspace(0, 2, size)) + random.normal(size=size)
    score = replay_labelled(config_for(method, fields=["x"], params={"sample": 4096}), events).score
    assert np.mean(score[size // 2 :][~events["fraud"][size // 2 :]] > 1.5) < 2 * 10**-1.5


def test_what_no_label_speaks_of_is_still_found_and_named(method):
    later = payments(21, 2, LEARNED) | {"y": [3.1e6] * 21}
    results = [carry_on(method, later | {"x": [50] * 20 + [size]}) for size in (400.0, 1e4, 1e60)]
    assert all(result.incidents[-1].evidence.fields[0].field == "x" for result in results)
    assert (np.diff([result.score[-1] for result in results]) > 0).all()
    assert "known to be normal" in results[-1].incidents[-1].summary


def busy(method):
    watch = {"method": method, "params": {"sample": 600, "refit_every": 500}}
    return config_with(
        second=watch | {"fields": ["x", "y", "score(first)", "label_share(shop over 1d)"], "categories": ["shop"]},
        first={"fields": ["x"], "by": ["shop"], "method": "baseline"},
        each=watch | {"fields": ["x", "y"], "by": ["shop"], "where": "shop > 2", "max_entities": 20},
        peers=watch | {"fields": ["x"], "by": ["id"], "peers": ["shop"], "against": "peers"},
        window=watch | {"fields": ["max(x)", "mean(y)"], "window": "5m"},
    )


def test_batching_and_restarts_change_nothing(method):
    events = payments(1800)
    events["x"][::17] = np.nan
    whole = replay_labelled(busy(method), events)
    assert not any(watch.awaits_labels for watch in whole.monitor.status())
    assert_same(whole, replay_labelled(busy(method), events, cuts=[*range(1, 1800, 197), 1799]))
    assert_same(whole, replay_labelled(busy(method), events, cuts=[5, 700, 1555], restart=True))


def test_changing_a_label_changes_no_score_before_it_is_due(method):
    config = config_for(method, params={"refit_every": 100}, fields=["x", "y", "label_share(shop over 1d)"])
    events, changed, due = payments(2400), payments(2400), 1500 + 300
    changed["fraud"][1500:] = ~changed["fraud"][1500:]
    one, other = (replay_labelled(config, each).score for each in (events, changed))
    np.testing.assert_array_equal(one[:due], other[:due])
    assert (one[due : due + 100] != other[due : due + 100]).any()


def test_memory_stops_growing(method):
    config = config_for(method, params={"sample": 600})
    monitors = [replay_labelled(config, payments(size)).monitor for size in (6000, 12_000)]
    one, other = ([each.labels, each.watches["w"].model.examples, each.watches["w"].model.scorer] for each in monitors)
    assert all(len(pack(b.state())) < 1.02 * len(pack(a.state())) for a, b in zip(one, other, strict=True))
