"""Format 1 calibrated local methods on raw scores whose tails were about normal, whatever the field's."""

import numpy as np
import pytest
from scipy.stats import norm

from streamdetect.calibration.tail import EDGES
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer
from streamdetect.state.migrations import detectors_1

NORMAL = -norm.logsf(EDGES) / np.log(10)


def migrated(values):
    scorer = Scorer(catalogue.build("knn", Layout(1), {}))
    scorer.score(Observations.of(values))
    scorer.calibrator.tables[:] = NORMAL
    today = scorer.state()
    old = {key: today[key] for key in ("seen", "epoch_end", "detector")} | today["calibrator"]
    old |= {key: old[key][:3] for key in ("counts", "tables")}  # format 1 had three strata
    scorer.restore(detectors_1.model(old | {"calibrated": old["fitted_at"], "unsettled": [0], "runs": None}))
    return scorer


@pytest.mark.parametrize("law", [("lognormal", 3, 1), ("poisson", 0.05)])
def test_a_long_tail_does_not_page_after_the_upgrade_and_a_gross_value_does(law):
    values = getattr(np.random.default_rng(0), law[0])(*law[1:], (15_000, 1))
    values[5000] = 1e5
    gross, *ordinary = migrated(values[:5000]).score(Observations.of(values[5000:])).score
    assert gross > 8
    assert np.sum(np.array(ordinary) > 4) <= 2


def test_a_normal_field_keeps_its_calibration():
    assert (migrated(np.random.default_rng(0).normal(size=(5000, 1))).calibrator.tables == NORMAL).all()
