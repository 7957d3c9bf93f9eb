import numpy as np
import pytest

from streamdetect.detectors.statistical import transforms


@pytest.mark.parametrize(
    ("draw", "kind"),
    [
        (lambda random: random.normal(100, 10, 2000), transforms.LINEAR),
        (lambda random: random.normal(0, 10, 2000), transforms.LINEAR),
        (lambda random: random.normal(10, 3, 2000) ** 2, transforms.ROOT),
        (lambda random: random.lognormal(3, 1, 2000), transforms.LOG),
    ],
)
def test_a_field_gets_the_scale_on_which_it_varies_evenly(draw, kind):
    assert transforms.choose(draw(np.random.default_rng(0)), transforms.LINEAR)[0] == kind
