"""A Detector that the first release pickled goes on from what it had learned.

The sample never changes. It was made by running this file with that release, commit 7367fd8.
"""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest

from streamdetect import Detector

SAMPLE = Path(__file__).with_name("released.pickle.xz")


def statistic(detector, entity):
    detector.score({"x": [30.0]}, entities=[entity])
    return detector.explain().statistic


def test_a_pickle_of_format_1_keeps_each_entitys_history():
    fresh, used, expected = pickle.loads(lzma.decompress(SAMPLE.read_bytes()))
    assert (repr(fresh), repr(used)) == ("Detector('lof', k=7)", "Detector('zscore', memory=32, direction='up')")
    assert expected["low"] > 2 * expected["high"] > 0
    for detector in (used, pickle.loads(pickle.dumps(used))):
        assert {entity: statistic(detector, entity) for entity in expected} == pytest.approx(expected)


if __name__ == "__main__":
    learner, noise = Detector("zscore", direction="up", memory=32), np.random.default_rng(0).normal(size=200)
    learner.learn({"x": noise + np.tile([0, 20], 100)}, entities=["low", "high"] * 100)
    statistics = {entity: statistic(learner, entity) for entity in ("low", "high")}
    with SAMPLE.open("xb") as file:
        file.write(lzma.compress(pickle.dumps((Detector("lof", k=7), learner, statistics))))
