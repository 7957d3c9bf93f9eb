from collections import Counter

import numpy as np

from streamdetect import Detector
from streamdetect.detectors.categorical.compression import choose_joins
from tests.streams import START, replay


def flows(size):
    """The service fixes the protocol. The port is always new, and the site goes with nothing."""
    random = np.random.default_rng(0)
    service = random.integers(0, 6, size)
    return {
        "service": service,
        "port": random.integers(0, 65_536, size),
        "site": random.integers(0, 3, size),
        "protocol": service // 2,
    }


def test_a_frequent_row_costs_the_bits_of_its_share():
    random = np.random.default_rng(1)
    rows = np.array([[0, 0, 0], [1, 1, 0], [1, 2, 1]])[random.choice(3, 4000, p=[0.7, 0.25, 0.05])]
    counts = Counter(map(tuple, rows))
    expected = [np.log2(len(rows) / counts[tuple(row)]) for row in rows]
    np.testing.assert_allclose(Detector("compression").fit_score(rows), expected, atol=0.01)


def test_the_row_that_fits_no_pattern_costs_most():
    bits = Detector("compression").fit_score([[1, 1, 0, 0]] * 3 + [[0, 0, 1, 1]] * 2 + [[0, 1, 1, 1]])
    assert bits[0] < bits[3] < bits[5]


def test_categories_that_go_together_are_joined_first():
    codes = np.column_stack(list(flows(2000).values())).astype(np.uint64) + 1
    assert choose_joins(codes)[0] == [0, 3]


def test_an_odd_pair_of_common_values_pages_beside_ports_where_rare_misses_it():
    events = flows(20_000) | {"ts": START + 10.0 * np.arange(20_000)}
    events["service"][-2:], events["protocol"][-2:], events["site"][-2] = 0, [0, 2], 9
    watch = {"categories": ["service", "port", "site", "protocol"]}
    outcome = replay({"time": "ts", "watches": {"w": watch}}, events, [1000, 5000], restart=True)
    assert outcome.anomalous.nonzero()[0].tolist() == [19_998, 19_999]
    assert outcome.incidents[0].evidence.method == "compression"
    assert not replay({"time": "ts", "watches": {"w": watch | {"method": "rare"}}}, events).anomalous[-1]


def test_it_names_the_patterns_used():
    detector = Detector("compression")
    detector.learn(flows(5000))
    detector.score({"service": [0, 0], "port": [-1, -1], "site": [9, 0], "protocol": [0, 2]})
    new_site, odd_pair = detector.explain(0), detector.explain(1)
    assert new_site.remark == "this site never seen in 5,000 events (patterns used: service+protocol, port, site)"
    assert odd_pair.remark.startswith("this service+protocol never seen")
    assert set(list(odd_pair.shares)[:2]) == {"service", "protocol"}


def test_a_combination_can_be_odd_for_one_entity_alone():
    random = np.random.default_rng(2)
    cards, abroad = random.integers(0, 20, 20_000), random.integers(0, 2, 20_000)
    detector = Detector("compression")
    detector.learn(np.c_[abroad, (abroad + cards) % 2], entities=cards)
    usual, odd = detector.score([[1, 1], [1, 1]], entities=[0, 1])
    assert usual < 1 < 5 < odd
