import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout
from streamdetect.detectors.supervised.base import HeldOutPValues, TrainingSet
from streamdetect.detectors.supervised.boosting import Trees, resampled


def judge(method, normal, anomalous, unlabelled=None, **params):
    unlabelled = normal[:0] if unlabelled is None else unlabelled
    lessons = TrainingSet(normal, anomalous, unlabelled, len(anomalous) / len(normal))
    return catalogue.build(method, Layout(normal.shape[1]), params).fit(lessons)


def test_the_trees_predict_as_well_as_scikit_learns():
    random = np.random.default_rng(0)
    points = random.normal(size=(12_000, 4)).round(2)
    positive = random.logistic(size=12_000) < 3 * (points[:, 0] > 0.5) * points[:, 1] + points[:, 2] ** 2 - 3
    ours = Trees(points[:6000], positive[:6000], 50, 4, 0.2).log_odds(points[6000:])
    theirs = HistGradientBoostingClassifier(max_iter=50, max_depth=4, learning_rate=0.2, l2_regularization=1.0)
    expected = log_loss(positive[6000:], theirs.fit(points[:6000], positive[:6000]).predict_proba(points[6000:]))
    assert log_loss(positive[6000:], 1 / (1 + np.exp(-ours))) < 1.02 * expected


def test_resampling_repeats_drops_or_interpolates():
    common = np.random.default_rng(1).normal(size=(1000, 2))
    # Two lines far apart, so that a point between two that are not neighbours would show.
    rare = np.c_[np.tile(np.arange(10.0), 2), np.repeat([-50.0, 50.0], 10)]
    over, under, smote, none = (resampled(common, rare, how, 0.5) for how in ("over", "under", "smote", "none"))
    assert [tuple(map(len, each)) for each in (over, under, smote, none)] == [
        (1000, 500),
        (40, 20),
        (1000, 500),
        (1000, 20),
    ]
    assert set(np.unique(over[1], axis=0, return_counts=True)[1]) == {25}
    assert len(np.unique(smote[1], axis=0)) == 500
    assert (np.abs(smote[1][:, 1]) == 50).all()
    assert (np.abs(smote[1][:, 0] - 4.5) <= 4.5).all()


@pytest.mark.parametrize("how", ["over", "under", "smote", "none"])
def test_the_statistic_is_a_probability_however_the_classes_were_resampled(how):
    random = np.random.default_rng(2)
    model = judge("supervised", random.normal(size=(20_000, 1)), random.normal(2, 1, (400, 1)), resample=how)
    fresh = np.r_[random.normal(size=20_000), random.normal(2, 1, 400)][:, None]
    assert model.score(fresh)[1].mean() == pytest.approx(400 / 20_400, rel=0.3)


def test_devnet_standardises_normal_scores_and_lifts_anomalies_past_the_margin():
    random = np.random.default_rng(3)
    normal, anomalous = random.normal(size=(3000, 5)), random.normal(size=(2, 20, 5)) / 2 + [4, 4, 0, 0, 0]
    model = judge("devnet", normal, anomalous[0])
    assert model.score(normal)[1].mean() == pytest.approx(0, abs=1e-9)
    assert model.score(normal)[1].std() <= 1 + 1e-9
    assert model.score(anomalous[1])[1].min() > 5


def test_one_known_outlier_condemns_its_small_cluster_but_not_a_large_one():
    random = np.random.default_rng(4)
    normal, small = random.normal(size=(1000, 2)), random.normal(6, 0.1, (30, 2))
    waiting = np.vstack([random.normal(size=(900, 2)), small[1:20]])
    model = judge("semi_supervised", normal, np.vstack([small[:1], [[0.0, 0.0]]]), waiting, clusters=6)
    assert {model.remark(point) for point in small[20:]} == {"in a cluster that holds events labelled anomalous"}
    assert model.remark(np.array([-6.0, 6.0])) == "outside the clusters known to be normal"
    assert model.score(np.array([[0.0, 0.0]]))[1] < 3 < model.score(np.array([[-6.0, 6.0]]))[1]


def test_one_class_must_be_fitted_to_a_sample():
    with pytest.raises(ValueError, match="fitted to a sample"):
        catalogue.build("semi_supervised", Layout(2), {"one_class": "semi_supervised"})


@pytest.mark.parametrize("draw", ["normal", "exponential", "poisson"])
def test_chances_are_no_smaller_than_the_truth(draw):
    known, fresh = (getattr(np.random.default_rng(5), draw)(size=1_010_000)[rows] for rows in np.s_[:10_000, 10_000:])
    score = HeldOutPValues(known.astype(float)).score(fresh)
    assert all(np.mean(score > level) < 1.6 * 10.0**-level for level in (1, 2, 3, 4))


def test_evidence_beyond_a_sample_of_ties_has_a_finite_surprise():
    score = HeldOutPValues(np.zeros(1000)).score(np.array([0.0, 1e-6, 5.0]))
    assert score[0] < 0.01 < score[1] < score[2] < 10
