"""Every method that quotes a usual range quotes a true one."""

import numpy as np
import pytest

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer
from tests.detectors.scenarios import Numbers, scenario_for

EVENTS = 1200
# How to draw each field, given the entities' sizes; then the bounds that it keeps to.
FIELDS = {
    "normal": (lambda random, size: random.normal(-50, 10, len(size)) * size, -np.inf, np.inf),
    "skewed": (lambda random, size: random.lognormal(3, 1, len(size)) * size, 0, np.inf),
    "count": (lambda random, size: random.poisson(3 * np.log10(10 * size)), 0, np.inf),
    "bursty": (
        lambda random, size: random.lognormal(3, 1, len(size)) * size * (random.random(len(size)) < 0.3),
        0,
        np.inf,
    ),
    "percent": (lambda random, size: 100 * random.beta(30, 1.5, len(size)), 0, 100),
}


@pytest.mark.parametrize("sizes", [[1], [1, 30, 1000, 1e6]], ids=["alone", "by"])
@pytest.mark.parametrize("method", [name for name in catalogue.names() if type(scenario_for(name)) is Numbers])
def test_it_holds_most_ordinary_values_and_keeps_to_their_bounds(method, sizes):
    """Under `by`, one host sends megabytes where another sends bytes."""
    takes, sizes, random = catalogue.find(method).takes, np.array(sizes), np.random.default_rng(0)
    entity = np.arange(EVENTS, dtype=np.int32) % len(sizes)
    for names in [list(FIELDS)] if takes.numbers[1] > 1 else [[name] for name in FIELDS]:
        context = min(takes.context[1], 1)
        values = np.column_stack(
            [*(FIELDS[name][0](random, sizes[entity]) for name in names), *random.normal(size=(context, EVENTS))]
        )
        scorer = Scorer(catalogue.build(method, Layout(values.shape[1], 0, len(sizes) > 1, context=context), {}))
        scorer.reserve(len(sizes), 0)
        scores = scorer.score(Observations.of(values)._replace(entity=entity))
        for host, size in enumerate(sizes):
            explanations = [scores.explain(row) for row in np.flatnonzero(entity == host)[-100::20]]
            for column, name in enumerate(names):
                draw, lowest, highest = FIELDS[name]
                low, high = np.array([(each.low[column], each.high[column]) for each in explanations]).T[:, :, None]
                ordinary = draw(random, np.full(4000, size))
                assert lowest <= low.min() <= high.max() <= highest, (name, size)
                assert np.mean((low <= ordinary) & (ordinary <= high)) >= 0.9, (name, size)
                # A count that equals an end of its range may be taken to lie on either side of it.
                assert np.mean((low < ordinary) & (ordinary < high)) <= 0.99, (name, size)
