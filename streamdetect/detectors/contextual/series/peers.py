"""What its peers add to the score that an entity's own history gave it.

A note's `standing` is the value's distance from the peers, in their spreads. Its `youth` falls from 1 to 0 as the
entity's history fills the memory.
"""

import math

from streamdetect.arrays import Array
from streamdetect.compiled import kernel

_SIMPLY_UNLIKE = 0.01  # the share of entities that are far from their peers, with nothing wrong
_PEERS_RANGE = 3.0  # spreads
_PLAIN = 8.0  # a surprise past the threshold of nearly any budget


def weigh_in(notes: Array, score: Array) -> Array:
    """Changes how observations rank, among the ordinary ones and among the plain anomalies, and not which are which."""
    revised = score.copy()
    _revise(notes, revised)
    return revised


@kernel
def _revise(notes: Array, score: Array) -> None:
    for row in range(len(score)):
        own = score[row]
        if math.isnan(own):
            continue
        for note in notes[row]:
            # A short history may itself be the attack. This stays under 2, the lowest threshold.
            if abs(note.standing) > 1 and note.youth > 0 and own < 2:
                chance = (1 + note.standing**2 / 4) ** (-4 * note.youth)
                score[row] = max(score[row], -math.log10(_SIMPLY_UNLIKE + (1 - _SIMPLY_UNLIKE) * chance) - 1e-9)
            # A departure that also leaves the range of all the peers is worse than one that stays inside it.
            if own > _PLAIN and note.standing * note.raw_score > 0:
                score[row] = max(score[row], _PLAIN + (own - _PLAIN) * min(abs(note.standing) / _PEERS_RANGE, 10))
