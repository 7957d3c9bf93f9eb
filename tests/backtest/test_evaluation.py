import math

import numpy as np
import pytest
from sklearn import metrics

from streamdetect.backtest.evaluation import hits, ranking


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_figures_match_scikit_learn_with_ties_and_unscored_events(decimals):
    random = np.random.default_rng(decimals)
    anomalous = random.random(3000) < 0.1
    score = np.where(random.random(3000) < 0.1, np.nan, random.exponential(1 + anomalous).round(decimals))
    ranked, found = np.nan_to_num(score, nan=-1), hits(score > 3, anomalous)
    expected = metrics.roc_auc_score(anomalous, ranked), metrics.average_precision_score(anomalous, ranked)
    assert ranking(score, anomalous) == pytest.approx(expected)
    expected = metrics.precision_recall_fscore_support(anomalous, score > 3, average="binary")[:3]
    assert (found.precision, found.recall, found.f_measure) == pytest.approx(expected)


def test_what_one_class_leaves_undefined_is_not_a_number():
    none = np.zeros(5, bool)
    assert np.isnan(ranking(np.arange(5.0), none)).all()
    assert math.isnan(ranking(np.arange(5.0), ~none).roc_auc)
    assert math.isnan(hits(none, none).f_measure)
    assert hits(none, ~none).f_measure == 0
