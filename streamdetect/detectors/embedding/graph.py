"""Any method on the code of a party and its neighbourhood.

The figures are mixed over the graph first and the network is trained on the result, as in SIGN (Frasca and others,
2020), so training needs no copy of the graph.
"""

from typing import Any

import numpy as np

from streamdetect.arrays import Array
from streamdetect.compiled import kernel
from streamdetect.detectors.contract import PEEK, Assessment, Explanation, Inputs, Layout, Observations
from streamdetect.detectors.embedding.dense import EmbeddingParameters
from streamdetect.detectors.embedding.embedder import Embedder
from streamdetect.detectors.reconstruction.autoencoder import AutoencoderModel
from streamdetect.detectors.shared.hash_tables import key_of
from streamdetect.detectors.shared.tallies import Decay, add, table_of, visit
from streamdetect.detectors.shared.windowed import Slots, Timing, WindowedDetector, WindowedParameters
from streamdetect.stateful import stored

_SENT, _RECEIVED, _PAYEES, _PAYERS = range(4)  # a party's figures: its events, and its distinct partners
_FIGURES, _HOPS = 4, 2
_NEIGHBOURS = 4  # the latest partners, which stand for all of a party's
_PAIRS_PER_PARTY = 4
_NOISE = 0.25  # in the logarithm of a count; where the graph is very regular, one event more must not be odd


class GraphParameters(EmbeddingParameters, frozen=True):
    parties: Slots = 65_536


class GraphEmbedding(WindowedDetector):
    """Finds a party whose dealings in a `window` are unusual for its place in the graph, and names it and its partners.

    The categories are an event's sender and its receiver. A party's figures are its events and its distinct partners,
    each sent and received. They are encoded with the summed figures of its four latest partners, and of theirs. An
    event scores as the odder of its two parties. Parties are compared with each other and not with their own past, so
    it misses a quiet one that starts to act like a usual hub. With `by`, each entity has a graph of its own. `parties`
    is how many are remembered.
    """

    parameters = GraphParameters
    takes = Inputs(numbers=(0, 0), categories=(2, 2), needs_time=True, own_window=True, own_peers=True)
    names = 65_536
    needs_every_event = True  # its figures are counts, which a thinned sample understates

    parties: Array = stored("parties")
    pairs: Array = stored("pairs")
    embedder: Embedder = stored("embedder")

    def __init__(self, layout: Layout, params: GraphParameters) -> None:
        super().__init__(layout, WindowedParameters())
        if layout.against_peers:
            raise ValueError("each entity's parties are its own, so it has no peers; remove `against`")
        self.params, self.epoch = params, params.refit_every
        # A link is a partner's slot and key, since the slot may change hands, and the step of their latest event.
        links = {name: f"{_NEIGHBOURS}{kind}" for name, kind in (("places", "i8"), ("keys", "u8"), ("steps", "i4"))}
        self.parties = table_of(params.parties, code="u8", figures=f"{_FIGURES}f4", **links)
        self.pairs = table_of(_PAIRS_PER_PARTY * params.parties)
        self.embedder = Embedder((1 + _HOPS, _FIGURES), params, self._train, _NOISE)

    def _train(self, sample: Array) -> AutoencoderModel:
        return AutoencoderModel(sample.reshape(len(sample), -1), self.params)

    def refit(self) -> None:
        self.embedder.refit()

    def adopt(self, sample: Observations) -> bool:
        """Nothing is learned about one entity or party, so only a fresh start can take in a change."""
        return False

    def assess_window(self, observations: Observations, timing: Timing, guard: float, shared: Array) -> Assessment:
        size = observations.size  # each event has two rows below: its sender's, and its receiver's
        figures, since = np.zeros((2 * size, 1 + _HOPS, _FIGURES)), np.zeros(2 * size)
        members = np.zeros((2 * size, 1 + _NEIGHBOURS), np.uint64)
        _describe(observations.codes, timing, self.decay, self.parties, self.pairs, figures, members, since)
        # Events rise with partners, so the network is given only those beyond the first with each.
        repeats = np.maximum(figures[:, :, :_PAYEES] - figures[:, :, _PAYEES:], 0.0)
        inputs, known = np.log1p(np.dstack([repeats, figures[:, :, _PAYEES:]])), members[:, 0] != 0
        raw_score, statistic = np.full((2, 2 * size), np.nan)
        if self.embedder.model:
            raw_score, statistic, _ = self.embedder.score(inputs)
        # A window that is still filling for the first time would teach it that the graph is sparser than it is.
        is_learned = known & (timing.clock >= self.decay.steps - 1).repeat(2)
        action = np.where(is_learned, observations.action.repeat(2), PEEK)
        self.embedder.learn(inputs, action, raw_score, guard)
        # A few events are weak evidence, however odd the parties that they were with. The bound is about the z of
        # so many events after the first, as a Poisson count for which none was expected.
        raw_score = np.minimum(raw_score, 2 * np.sqrt(np.maximum(figures[:, 0, :_PAYEES].sum(axis=1) - 1, 0.0)))
        odder = 2 * np.arange(size) + (raw_score[1::2] > raw_score[::2])

        def explain(row: int) -> Explanation:
            own, partners = figures[odder[row], :2]
            finding = (
                f"an unusual pattern from {{0}} to {{1}} around {{members}}: the first sent {own[_SENT]:,.0f} to "
                f"{own[_PAYEES]:,.0f} and received {own[_RECEIVED]:,.0f} from {own[_PAYERS]:,.0f}, and the others "
                f"sent {partners[_SENT]:,.0f} and received {partners[_RECEIVED]:,.0f}"
            )
            named = tuple(filter(None, members[odder[row]].tolist()))
            return self.explanation(finding, since[odder[row]], timing.now[row])._replace(members=named)

        return Assessment(raw_score[odder], statistic[odder], explain)


@kernel
def _describe(
    codes: Array, timing: Timing, decay: Decay, parties: Array, pairs: Array,
    figures: Array, members: Array, since: Array,
) -> None:  # fmt: skip
    """Add each event to the graph, and describe its two parties."""
    for row in range(len(codes)):
        if not (codes[row, 0] and codes[row, 1]):
            continue
        step, now, owner = int(timing.clock[row]), timing.now[row], timing.owner[row]
        sender = _visit_party(parties, owner, codes[row, 0], step, now, decay)
        receiver = _visit_party(parties, owner, codes[row, 1], step, now, decay)
        pair = pairs[visit(pairs, key_of(1, key_of(1, parties[sender].key) + parties[receiver].key), step, decay)[0]]
        novelty, pair.count = 1 - pair.count, 1.0  # what a partner counts for fades, and an event restores it
        ends = (sender, receiver)
        for side in range(2):
            party = parties[ends[side]]
            party.figures[_SENT + side] += 1
            party.figures[_PAYEES + side] += novelty
            if sender != receiver:
                _link(party, ends[1 - side], parties[ends[1 - side]].key, step)
        for side in range(2):
            since[2 * row + side] = parties[ends[side]].since
            _mix(parties[ends[side]], parties, step, decay, figures[2 * row + side], members[2 * row + side])


@kernel
def _visit_party(parties: Array, owner: int, code: np.uint64, step: int, now: float, decay: Decay) -> int:
    slot, new = visit(parties, key_of(owner, code), step, decay)
    party = parties[slot]
    # `count` is the sum of the events sent and received, so the figures fade by as much as it has.
    faded = party.count / (party.figures[_SENT] + party.figures[_RECEIVED]) if party.count else 0.0
    for figure in range(_FIGURES):
        party.figures[figure] *= min(faded, 1.0)
    for link in range(_NEIGHBOURS if new else 0):
        party.keys[link] = 0
    party.code = code
    add(party, now)
    return slot


@kernel
def _link(party: Any, slot: int, key: np.uint64, step: int) -> None:
    """Move this partner to the front of the party's links."""
    place = 0
    while place < _NEIGHBOURS - 1 and party.keys[place] != key:
        place += 1
    for link in range(place, 0, -1):
        party.places[link], party.keys[link] = party.places[link - 1], party.keys[link - 1]
        party.steps[link] = party.steps[link - 1]
    party.places[0], party.keys[0], party.steps[0] = slot, key, step


@kernel
def _linked(party: Any, link: int, parties: Array, step: int, decay: Decay) -> int:
    """The partner's slot, or -1 if they have not dealt in the window."""
    if not party.keys[link] or step - party.steps[link] >= decay.steps:
        return -1
    slot = int(party.places[link] & (len(parties) - 1))
    return slot if parties[slot].key == party.keys[link] else -1


@kernel
def _add_figures(party: Any, step: int, decay: Decay, total: Array) -> None:
    faded = decay.fade ** (step - party.step) if step > party.step else 1.0
    for figure in range(_FIGURES):
        total[figure] += faded * party.figures[figure]


@kernel
def _mix(party: Any, parties: Array, step: int, decay: Decay, figures: Array, members: Array) -> None:
    """The party's own figures, the sum of its partners', and the sum of those of their other partners."""
    members[0], near = party.code, 0
    _add_figures(party, step, decay, figures[0])
    for link in range(_NEIGHBOURS):
        slot = _linked(party, link, parties, step, decay)
        if slot >= 0:
            near += 1
            members[near] = parties[slot].code
            _add_figures(parties[slot], step, decay, figures[1])
            for onward in range(_NEIGHBOURS):
                other = _linked(parties[slot], onward, parties, step, decay)
                if other >= 0 and parties[other].key != party.key:
                    _add_figures(parties[other], step, decay, figures[2])
