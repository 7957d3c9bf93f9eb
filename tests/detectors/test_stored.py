"""Every method refuses state in which any one array is of the wrong type or shape. Kernels check no index."""

import numpy as np
import pytest

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Layout
from streamdetect.detectors.scorer import Scorer
from streamdetect.errors import StateError
from tests.detectors.scenarios import FORMS, scenario_for


def scorer_for(method):
    scenario = scenario_for(method)
    watch, takes = scenario.watch(), scenario.takes
    numbers, context, categories = (len(watch.get(key, ())) for key in ("fields", "context", "categories"))
    window = 60.0 * takes.own_window
    layout = Layout(numbers + context, categories, True, window=window, step=window, context=context, local_time=abs)
    scorer = Scorer(catalogue.build(scenario.method, layout, scenario.params))
    scorer.reserve(5, 0)
    return scorer


def arrays(tree, path=()):
    """Each array's path, and the dict or list that holds it."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(value, np.ndarray):
            yield (*path, key), tree
        elif isinstance(value, dict | list):
            yield from arrays(value, (*path, key))


@pytest.mark.parametrize("method", FORMS)
def test_an_array_of_the_wrong_type_or_shape_is_refused_by_name(method):
    state = scorer_for(method).state()
    scorer_for(method).restore(state)
    for path, holder in list(arrays(state)):
        right = holder[path[-1]]
        for wrong in (np.zeros(right.shape, np.complex64), right[..., None], "text"):
            holder[path[-1]] = wrong
            with pytest.raises(StateError, match="at " + r"[.\d]+".join(key for key in path if isinstance(key, str))):
                scorer_for(method).restore(state)
        holder[path[-1]] = right


@pytest.mark.parametrize("method", FORMS)
def test_a_table_that_lacks_an_entity_is_refused(method):
    state = scorer_for(method).state()
    by_entity = [(path, holder) for path, holder in arrays(state["detector"]) if len(holder[path[-1]]) == 5]
    assert by_entity
    for path, holder in by_entity:
        right = holder[path[-1]]
        holder[path[-1]] = right[:4]
        with pytest.raises(StateError, match=path[-1]):
            scorer_for(method).restore(state)
        holder[path[-1]] = right


def test_a_fitted_sample_of_another_width_is_refused():
    state = scorer_for("knn").state()
    state["detector"] |= {"fitted_at": 40, "fitted_on": [np.zeros((40, 2)), np.zeros((40, 0), np.uint64)]}
    with pytest.raises(StateError, match=r"at detector.fitted_on.0: expected an array of shape \(40, 3\)"):
        scorer_for("knn").restore(state)


def test_a_hash_table_of_an_impossible_size_is_refused():
    state = scorer_for("rare").state()
    state["detector"]["table"] = state["detector"]["table"][:0]
    with pytest.raises(StateError, match=r"at detector\.table: 0 is not a size"):
        scorer_for("rare").restore(state)
