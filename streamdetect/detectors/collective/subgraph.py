"""A shape in the graph of events that is very rare, or suddenly frequent."""

import math
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.collective.repeats import REPEAT, most_evidence_of_fan, weigh_repeat
from streamdetect.detectors.collective.shapes import (
    IN,
    MOST_MEMBERS,
    OUT,
    Graph,
    add_mutual,
    claim_edges,
    connect,
    count_party,
    cycle,
    edge_between,
    expire,
    induce,
    neighbours,
    search_space,
    shape_of,
)
from streamdetect.detectors.contract import LEARN, PEEK, Assessment, Explanation, Inputs, Layout, Observations
from streamdetect.detectors.shared.hash_tables import key_of
from streamdetect.detectors.shared.tallies import Decay, add, excess, roll, table_of, tally, visit
from streamdetect.detectors.shared.windowed import Slots, Timing, WindowedDetector, WindowedParameters, about
from streamdetect.stateful import State, Stateful, checked_arrays, stored, under

_KNOT = 2  # the third kind of shape, after the fans OUT and IN: the subgraph on a cycle and its mutual partners
_SHAPES = 16_384
_FIRSTS = np.uint64(0)  # in place of a shape, for the tally of knots that were the first of their shape
# Each link past the largest knot known divides a knot's prior by the inverse of the share of edges whose target has an
# outgoing edge, within these bounds.
_EACH_EDGE = (3.0, 30.0)
_FAN_TAIL = 8.0  # the power by which a fan grows less likely past the widest known
_ALLOWANCE = 0.8  # off the raw score, for multiple testing: three shapes, each for rarity and for a surge
# A graph has few shapes, so raw scores tie. Without dithering, calibration takes the lumps for a heavy tail.
_DITHER, _GOLDEN = 3.0, (math.sqrt(5) - 1) / 2
# `rarity` is -log of a shape's share, and decides whether it is learned. `evidence` is what it is scored by.
_CANDIDATE = record(slot="i8", prior="f8", rarity="f8", evidence="f8", expected="f8", frequent="?")
_NOTE = record(
    raw_score="f8", bits="f8", kind="i8", size="i8", edges="i8", cycle="i8", since="f8", usual="f8", count="f8",
    expected="f8",
)  # fmt: skip


class SubgraphParameters(WindowedParameters, frozen=True):
    longest: Annotated[int, msgspec.Meta(ge=3, le=MOST_MEMBERS)] = 10
    lasting: Annotated[int, msgspec.Meta(ge=2, le=1000)] = 16
    parties: Slots = 65_536
    edges: Slots = 65_536


class _Scratch(NamedTuple):
    reached: Array
    near: Array
    members: Array
    arrows: Array
    colours: Array
    candidates: Array


class _Rules(NamedTuple):
    """How one graph is scored."""

    counted_from: int  # a step
    scored_from: int
    of_partners: Decay
    longest: int
    is_recent: bool  # only that graph is tested for surges, since every shape surges while the lasting one fills


class _ShapeCounts(Stateful):
    """A graph, and how often each shape has been made in it."""

    graph: list[Array] = stored("graph")  # the fields of a Graph
    shapes: Array = stored("shapes")
    totals: Array = stored("totals")  # of new edges, and of those whose target has an outgoing edge
    widest: Array = stored("widest")  # the most links learned in each kind of shape
    first_step: int = stored("first_step")

    def __init__(self, params: SubgraphParameters) -> None:
        self.graph = list(Graph.empty(params.parties, params.edges))
        self.shapes, self.totals = table_of(_SHAPES), np.zeros(2, tally())
        self.widest, self.first_step = np.array([1.0, 1.0, 2.0]), 0

    def restore(self, state: State) -> None:
        fresh = self.graph
        super().restore(state)
        with under("graph"):
            checked_arrays(self.graph, fresh)


class Subgraph(WindowedDetector):
    """Finds a very rare shape among the parties, such as a cycle or a fan, or one that is suddenly frequent.

    The categories are where an event comes from and goes to. In the graph of the last `window`, an edge makes three
    shapes: the fan out of its source, the fan into its target, and the knot of its shortest cycle and its ends' mutual
    partners. Shapes are counted up to isomorphism, whoever is in them, so a kind of fan that hubs make is ordinary for
    anyone. A repeated edge counts at most eight times a window. With `by`, each entity has a graph of its own and the
    counts are shared. It warms up for two windows. The statistic is -log2 of the shape's share of the edges.

    A second graph keeps, for `lasting` windows, only the pairs that have dealt more than once in that time, less
    those so busy that chance explains it. A rare shape that takes months to form stands out there, though one-off
    dealings would bury it in so long a window.

    `longest` is the longest cycle sought. `parties` and `edges` are how many each graph keeps; past that, its window is
    cut short. `tolerance` is by how much, as a fraction, a share may wander in the ordinary way.
    """

    parameters = SubgraphParameters
    takes = Inputs(numbers=(0, 0), categories=(2, 2), needs_time=True, own_window=True, own_peers=True)
    names = 65_536
    unscored_windows = 2  # one to fill the graph, and one to count its shapes
    needs_every_event = True  # a sample of edges does not preserve their shapes

    recent: _ShapeCounts = stored("recent")  # of every edge, for one window
    lasting: _ShapeCounts = stored("lasting")  # of the pairs that deal repeatedly, for many
    partners: Array = stored("partners")  # each party's links in the lasting window, for `weigh_repeat`

    def __init__(self, layout: Layout, params: SubgraphParameters) -> None:
        super().__init__(layout, params)
        self.recent, self.lasting = _ShapeCounts(params), _ShapeCounts(params)
        self.partners = table_of(2 * params.parties)
        steps = params.lasting * self.decay.steps
        self._slow = self.decay._replace(steps=steps, fade=1 - 1 / steps, memory=max(self.decay.memory, 4.0 * steps))
        near, members, arrows = np.zeros((3, MOST_MEMBERS), np.int64)
        colours = np.zeros((2, MOST_MEMBERS), np.uint64)
        self._scratch = _Scratch(search_space(), near, members, arrows, colours, np.zeros(3, _CANDIDATE))

    def adopt(self, sample: Observations) -> bool:
        return False  # all entities share the counts of shapes

    def assess_window(self, observations: Observations, timing: Timing, guard: float, shared: Array) -> Assessment:
        notes = np.zeros((2, observations.size), _NOTE)
        members = np.empty((2, observations.size, MOST_MEMBERS), np.uint64)
        repeats = np.zeros(observations.size, REPEAT)
        of_partners = self._slow._replace(memory=float(self._slow.steps))
        for which, (counts, decay) in enumerate(((self.recent, self.decay), (self.lasting, self._slow))):
            first, window = counts.first_step, self.decay.steps
            rules = _Rules(first + window, first + 2 * window, of_partners, self.params.longest, counts is self.recent)
            _score_and_learn(
                observations, timing, guard, decay, rules, repeats, Graph(*counts.graph), self.partners, counts.shapes,
                counts.totals, counts.widest, self._scratch, notes[which], members[which],
            )  # fmt: skip
        slow = notes["raw_score"][1] > notes["raw_score"][0]

        def explain(row: int) -> Explanation:
            which, now = int(slow[row]), float(timing.now[row])
            note = notes[which, row]
            found = self.explanation(_finding(note, slow=bool(which)) if note["size"] else "", note["since"], now)
            span = (min(float(note["since"]), now), now) if which else found.span
            return found._replace(members=tuple(members[which, row, : note["size"]].tolist()), span=span)

        return Assessment(np.where(slow, *notes["raw_score"][::-1]), np.where(slow, *notes["bits"][::-1]), explain)


def _finding(note: Any, *, slow: bool) -> str:
    size, edges = note["size"], note["edges"]
    if note["kind"] != _KNOT:
        shape = (
            f"a fan from one {{0}} to {edges:,} others"
            if note["kind"] == OUT
            else f"a fan from {edges:,} others into one {{1}}"
        )
    elif note["cycle"] == size == edges:
        shape = f"a cycle of {size} from {{0}} to {{1}}"
    else:
        shape = f"a knot of {edges} links from {{0}} to {{1}} among {size}"
    if slow:
        shape += ", each pair dealing repeatedly"
    if note["count"]:
        usually = about(note["expected"])
        return f"{shape}, a shape closed by {note['count']:,.0f} events in {{window}} (usually {usually})"
    return f"{shape}, a shape {'rarely' if note['usual'] > 0.2 else 'never'} seen before"


@kernel
def _weigh_shape(
    candidate: Any, key: np.uint64, prior: float, shapes: Array, total: Any, step: int, decay: Decay
) -> None:
    """Find a shape's tally, and weigh its rarity. One never seen counts as `prior` of a sighting."""
    candidate.slot = visit(shapes, key, step, decay)[0]
    shape = shapes[candidate.slot]
    candidate.prior, candidate.frequent = prior, False
    candidate.rarity = candidate.evidence = math.log((total.usual + 1) / (shape.usual + prior))


@kernel
def _raw_score(evidence: float) -> float:
    return max(math.sqrt(2 * max(evidence, 0.0)) - _ALLOWANCE, 0.0)


@kernel
def _fan_class(degree: int) -> int:
    """Exact while small, then about three to each doubling."""
    return degree if degree <= 8 else int(3 * math.log2(degree))


@kernel
def _note_fan(graph: Graph, hub: int, side: int, members: Array, note: Any) -> None:
    members[0] = hub
    note.size, note.edges = 1 + neighbours(graph, hub, side, members[1:]), graph.degree[hub, side]
    for party in members[1 : note.size]:
        edge = edge_between(graph, hub, party) if side == OUT else edge_between(graph, party, hub)
        note.since = min(note.since, graph.edges[edge].time if edge >= 0 else math.inf)


@kernel
def _score_and_learn(
    events: Observations, timing: Timing, guard: float, decay: Decay, rules: _Rules, repeats: Array, graph: Graph,
    partners: Array, shapes: Array, totals: Array, widest: Array, scratch: _Scratch, notes: Array, named: Array,
) -> None:  # fmt: skip
    """The recent graph takes every row and fills in `repeats`. The lasting one takes the significant repeats."""
    total, continued, members, candidates = totals[0], totals[1], scratch.members, scratch.candidates
    for row in range(len(notes)):
        clock, now, codes, note = timing.clock[row], timing.now[row], events.codes[row], notes[row]
        if not (codes[0] and codes[1]) or codes[0] == codes[1]:
            continue
        step, repeat = int(clock), repeats[row]
        roll(total, step, decay)
        roll(continued, step, decay)
        if not (rules.is_recent or repeat.is_significant):
            # A shape's share is of all edges, so that scores mean the same in both graphs.
            if step >= rules.counted_from:
                add(total, now)
                total.fresh += events.action[row] != PEEK
            continue
        expire(graph, clock - decay.steps)
        ends = (
            count_party(graph, timing.owner[row], codes[0], step, decay),
            count_party(graph, timing.owner[row], codes[1], step, decay),
        )
        if rules.is_recent:
            weigh_repeat(graph, ends, timing.owner[row], step, partners, rules.of_partners, repeat)
        if not connect(graph, ends[OUT], ends[IN], clock, now, decay) or step < rules.counted_from:
            continue
        add(total, now)
        for side in range(2):
            degree = max(graph.degree[ends[side], side], 1)
            prior = min((widest[side] + 2) / (degree + 2), 1.0) ** _FAN_TAIL
            fan, key = candidates[side], key_of(side + 1, np.uint64(_fan_class(degree)))
            _weigh_shape(fan, key, prior, shapes, total, step, decay)
            if not rules.is_recent:
                fan.evidence = min(fan.evidence, most_evidence_of_fan(repeat, side, degree, total.usual + 1, decay))

        members[0], members[1] = ends
        note.cycle = cycle(graph, ends[OUT], ends[IN], rules.longest, scratch.reached, scratch.near, members)
        note.size = add_mutual(graph, scratch.near, members, max(note.cycle, 2))
        note.edges, note.since = induce(graph, members[: note.size], scratch.arrows)
        key, knot, links = shape_of(scratch.arrows[: note.size], scratch.colours), candidates[_KNOT], note.edges
        each_edge = min(max(total.usual / (continued.usual + 1), _EACH_EDGE[0]), _EACH_EDGE[1])
        # A knot's links vary by their square root, as a Poisson count does, so one more means less in a large knot.
        beyond = max(links - widest[_KNOT], 0.0) / math.sqrt(widest[_KNOT] / 2)
        _weigh_shape(knot, key, each_edge**-beyond, shapes, total, step, decay)
        # Among hubs, many edges make a knot that is the only one of its shape. The chance of one never seen is then
        # the share of edges that made such a first (Good, 1953), and not the share of a single edge.
        firsts = shapes[visit(shapes, key_of(_KNOT + 1, _FIRSTS), step, decay)[0]]
        shape = shapes[knot.slot]
        is_first = shape.usual + shape.fresh == 0
        knot.evidence = math.log((total.usual + 1) / (shape.usual + knot.prior * (1 + firsts.usual)))
        # Knots that share an edge are not independent evidence of a surge: one edge between two hubs closes a triangle
        # with every partner that they have in common.
        if note.size > 2 and rules.is_recent and claim_edges(graph, members[: note.size], scratch.arrows):
            add(shape, now)
            surge, knot.expected = excess(shape.count, total.count, shape.usual, total.usual, decay)
            knot.frequent, knot.evidence = surge > knot.evidence, max(surge, knot.evidence)

        note.kind = _KNOT
        for side in range(2):
            if candidates[side].evidence > candidates[note.kind].evidence:
                note.kind = side
        candidate, shape = candidates[note.kind], shapes[candidates[note.kind].slot]
        dither = _DITHER * (graph.live[1] * _GOLDEN % 1 - 0.5)
        note.raw_score, note.usual = _raw_score(candidate.evidence + dither) * (step >= rules.scored_from), shape.usual
        note.bits = math.log2((total.usual + 1) / (shape.usual + candidate.prior))
        if candidate.frequent:
            note.count, note.expected = shape.count, candidate.expected
        if note.kind != _KNOT:
            note.since = now
            _note_fan(graph, ends[note.kind], note.kind, members, note)
        for place in range(note.size):
            named[row, place] = graph.parties[members[place]].code

        if events.action[row] == PEEK:
            continue
        total.fresh += 1
        continued.fresh += graph.degree[ends[IN], OUT] > 0
        for kind in range(3):
            candidate, shape = candidates[kind], shapes[candidates[kind].slot]
            evidence = max(candidate.rarity, candidate.evidence)
            if events.action[row] != LEARN or step < rules.scored_from or _raw_score(evidence) <= guard:
                shape.fresh += 1
                firsts.fresh += kind == _KNOT and is_first
                widest[kind] = max(widest[kind], links if kind == _KNOT else graph.degree[ends[kind], kind])
            else:
                # An anomalous shape is learned at a capped rate: an attack stays rare, and a recurring shape does not.
                # One that surges keeps its usual share, which would otherwise shrink and leave it anomalous for ever.
                known = shape.usual + candidate.prior
                most = candidate.expected + min(2 * known, 1) if candidate.frequent else min(2 * known, 1 + known / 4)
                shape.fresh = max(shape.fresh, min(shape.fresh + 1, most / decay.steps))
