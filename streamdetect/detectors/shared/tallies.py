"""Counters of events in the current window and in the past, and the test that compares the two.

Both decay exponentially. A step's events join the past only once the step is over, so that those found abnormal
together are all kept out of it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.shared.hash_tables import home, key_of, probe

_PROBES = 8  # the slots, from its home on, in which a key may sit
_REGULAR = 8.0  # events after which only how recently something was seen decides whether it stays
_TOTAL = np.uint64(1)  # in place of a code
_PRIOR_EVENTS = 20.0  # the weight of the wider group's share, for an owner with no past


def tally(**more: str) -> np.dtype[Any]:
    """A counter: `count` in the window since the time `since`, `fresh` to learn from this step, `usual` in the past."""
    # `more` goes first, or Numba would take one kind of tally for a subtype of another, and warn.
    return record(**more, key="u8", since="f8", count="f8", fresh="f8", usual="f4", step="i4")


def table_of(slots: int, **more: str) -> Array:
    return np.zeros(1 << (slots - 1).bit_length(), tally(**more))


class Decay(NamedTuple):
    steps: int  # in a window
    fade: float  # the factor by which the window's counts decay in a step
    memory: float  # the time constant of the past's decay, in steps
    tolerance: float  # by how much, as a fraction, a share wanders in the ordinary way


@kernel
def roll(cell: Any, step: int, decay: Decay) -> None:
    """Advance a counter to this step."""
    gap = step - cell.step
    if gap > 0:
        cell.usual = (cell.usual + cell.fresh) * math.exp(-gap / decay.memory)
        cell.count *= decay.fade**gap if decay.fade and gap < 2 * decay.steps else 0.0
        cell.fresh, cell.step = 0.0, step


@kernel
def add(cell: Any, now: float) -> None:
    if cell.count < 0.5:
        cell.since = now
    cell.count += 1


@kernel
def learn_expected(cell: Any, expected: float, decay: Decay) -> None:
    """Learn the expected count in place of an abnormal one. Learning 0 would shrink its share and keep it abnormal."""
    cell.fresh = min(expected / decay.steps, cell.count)


@kernel
def priority(cell: Any, step: int, decay: Decay) -> float:
    """Against eviction. A one-off outranks neither a frequent key nor one that is building up in the window."""
    idle = step - cell.step
    past = min(cell.usual + cell.fresh, _REGULAR) / (1 + idle / decay.memory)
    return float(past + (2 * cell.count if idle < decay.steps else 0.0))


@kernel
def start(cell: Any, key: np.uint64, step: int) -> None:
    cell.key, cell.step, cell.count, cell.fresh, cell.usual = key, step, 0.0, 0.0, 0.0


@kernel
def find(table: Array, key: np.uint64) -> int:
    return probe(table, key, _PROBES)


@kernel
def visit(table: Array, key: np.uint64, step: int, decay: Decay) -> tuple[int, bool]:
    """The key's slot, brought up to this step, and whether it is new. With no room it evicts the lowest priority."""
    slot = find(table, key)
    if slot < 0:
        lowest = math.inf
        for reach in range(_PROBES):
            rival = (home(table, key) + reach) & (len(table) - 1)
            rank = priority(table[rival], step, decay)
            if rank < lowest:
                slot, lowest = rival, rank
    new = table[slot].key != key
    if new:
        start(table[slot], key, step)
    roll(table[slot], step, decay)
    return slot, new


@kernel
def shrunk(usual: float, total: float, wider: float) -> tuple[float, float]:
    """A past count and its total, shrunk toward the `wider` group's share. The prior fades as the total grows."""
    prior = _PRIOR_EVENTS * _PRIOR_EVENTS / (_PRIOR_EVENTS + total) if wider >= 0 else 0.0
    return usual + prior * max(wider, 0.0), total + prior


@kernel
def among_peers(shared: Array, peers: Array, kind: int, code: np.uint64, step: int, decay: Decay, learn: bool) -> float:
    """A code's usual share of its kind in the narrowest of these groups, shrunk toward the wider ones and everyone.

    It is -1 if there is no `shared` table, as when the watch has no entities.
    """
    share = -1.0
    for level in range(len(peers) + 1 if len(shared) else 0):
        if level and peers[level - 1] < 0:
            break
        group = (peers[level - 1] + 1 if level else 0) * 1024 + kind
        total = shared[visit(shared, key_of(group, _TOTAL), step, decay)[0]]
        cell = shared[visit(shared, key_of(group, code), step, decay)[0]]
        usual, among = shrunk(cell.usual, total.usual, share)
        share = usual / max(among, 1.0)
        cell.fresh += learn
        total.fresh += learn
    return share


@kernel
def deviance(count: float, expected: float, sample_size: float, decay: Decay) -> float:
    """Half the negative binomial deviance: about -log of the p-value of `count`.

    The overdispersion is 1 / sample_size, for the error in `expected`, plus the square of the tolerance.
    """
    shape = 1 / (1 / sample_size + decay.tolerance**2)
    own = count * math.log(count / expected) if count > 0 else 0.0
    return max(own - (count + shape) * math.log((count + shape) / (expected + shape)), 0.0)


@kernel
def excess(count: float, total: float, usual: float, usual_total: float, decay: Decay) -> tuple[float, float]:
    """The deviance of a count that is too high, given the window's other events, and what was expected.

    The event being scored is left out of the count, since it is what chose the cell.
    """
    others = max(total - count, 0.0) + 1
    expected = others * (usual + 0.5) / (max(usual_total - usual, 0.0) + 1)
    if count - 1 <= expected:
        return 0.0, expected
    return deviance(count - 1, expected, 1 / (1 / (usual + 1) + 1 / others), decay), expected
