"""Whether chance explains that a pair deals again, by the random graph of Chung and Lu (2002).

Among m links, a source with j partners and a target with k meet by chance j k / m times. So hubs meet again and again,
and those links would form ever larger shapes for as long as a graph of repeated pairs fills.
"""

import math
from typing import Any

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.collective.shapes import IN, OUT, Graph, last_step
from streamdetect.detectors.shared.hash_tables import key_of
from streamdetect.detectors.shared.tallies import Decay, deviance, visit

# `chance` is j k / m. `fans` are how many of its partners each end is expected to meet again by chance.
REPEAT = record(is_significant="?", chance="f8", fans="2f8")

_SIGNIFICANCE = 0.05
_EVERYONE = np.uint64(1)  # in place of a party's code


@kernel
def weigh_repeat(
    graph: Graph, ends: tuple[int, int], owner: int, step: int, partners: Array, decay: Decay, repeat: Any
) -> None:
    """Count a new link, or fill in `repeat` for a pair that has dealt within the window of `decay`.

    A tally in `partners` learns one party's degree, out or in. Its `count` sums the degrees of that party's partners.
    """
    source = partners[visit(partners, key_of(1 + OUT, graph.parties[ends[OUT]].key), step, decay)[0]]
    target = partners[visit(partners, key_of(1 + IN, graph.parties[ends[IN]].key), step, decay)[0]]
    everyone = partners[visit(partners, key_of(owner, _EVERYONE), step, decay)[0]]
    j, k, m = _links(source), _links(target), _links(everyone)
    if step - last_step(graph, ends[OUT], ends[IN]) >= decay.steps:
        source.count, target.count = source.count + k, target.count + j
        for each in (source, target, everyone):
            each.fresh += 1
    else:
        repeat.chance, repeat.fans[OUT], repeat.fans[IN] = j * k / m, j * source.count / m, k * target.count / m
        repeat.is_significant = repeat.chance < _SIGNIFICANCE


@kernel
def _links(tally: Any) -> float:
    return max(float(tally.usual + tally.fresh), 1.0)


@kernel
def most_evidence_of_fan(repeat: Any, side: int, degree: int, edges: float, decay: Decay) -> float:
    """About -log of the chance that this pair meets again, and that so many of one end's other partners have.

    It is infinite for a fan that chance would not make once among so many `edges` (Bonferroni).
    """
    expected = max(repeat.fans[side], repeat.chance)
    evidence = deviance(max(degree - 1.0, expected), expected, edges, decay) - math.log(repeat.chance)
    return evidence if evidence < math.log(edges) else math.inf
