"""A shape in the graph of events that is very rare, or suddenly frequent."""

import math
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.categorical.counts import key_of
from streamdetect.detectors.collective.shapes import (
    IN,
    MOST_MEMBERS,
    OUT,
    Graph,
    add_mutual,
    connect,
    cycle,
    edge_between,
    expire,
    induce,
    meet,
    neighbours,
    search_space,
    shape_of,
)
from streamdetect.detectors.collective.tallies import (
    Pace,
    add,
    excess,
    roll,
    table_of,
    tally,
    visit,
)
from streamdetect.detectors.collective.windowed import Moments, Slots, Windowed, WindowedParameters, about
from streamdetect.detectors.contract import LEARN, PEEK, Assessment, Explanation, Inputs, Layout, Observations

_KNOT = 2  # after the two fans, OUT and IN
_SHAPES = 16_384
_EACH_EDGE = (3.0, 30.0)  # times less likely, for a shape never seen: more in a graph where few edges lead on
_FAN_TAIL = 8.0  # the power by which a fan grows less likely past the widest known
_ALLOWANCE = 0.8  # off the oddness, for looking at three shapes in two ways
# A graph has few shapes. Unless ties are spread out, their lumps pass for a heavy tail, in which nothing stands out.
_DITHER, _GOLDEN = 3.0, (math.sqrt(5) - 1) / 2
_LOOK = record(slot="i8", prior="f8", evidence="f8", expected="f8", frequent="?")
_NOTE = record(
    raw_score="f8",
    bits="f8",
    kind="i8",
    size="i8",
    edges="i8",
    cycle="i8",
    since="f8",
    usual="f8",
    count="f8",
    expected="f8",
)


class SubgraphParameters(WindowedParameters, frozen=True):
    longest: Annotated[int, msgspec.Meta(ge=3, le=MOST_MEMBERS)] = 10
    parties: Slots = 65_536
    edges: Slots = 65_536


class _Scratch(NamedTuple):
    reached: Array
    near: Array
    members: Array
    arrows: Array
    colours: Array
    looks: Array


class Subgraph(Windowed):
    """Finds a very rare shape among the parties, such as a cycle or a fan, or one that is suddenly frequent.

    The categories are where an event comes from and goes to. In the graph of the last `window`, an edge makes three
    shapes: the fan out of its source, the fan into its target, and the knot of its shortest cycle and its ends' mutual
    partners. Shapes are counted up to isomorphism, whoever is in them, so a kind of fan that hubs make is ordinary for
    anyone. A repeated edge counts at most eight times a window. With `by`, each entity has a graph of its own and the
    counts are shared. It warms up for two windows. The statistic is -log2 of the shape's share of the edges.

    `longest` is the longest cycle sought. `parties` and `edges` are how many are kept; past that, the window is cut
    short. `tolerance` is by how much, as a fraction, a share may wander in the ordinary way.
    """

    parameters = SubgraphParameters
    takes = Inputs(numbers=(0, 0), categories=(2, 2), needs_time=True, own_window=True, own_peers=True)
    saved = (*Windowed.saved, "graph", "shapes", "totals", "widest")
    names = 65_536
    warm_up = 2  # one to fill the graph, and one to count its shapes

    def __init__(self, layout: Layout, params: SubgraphParameters) -> None:
        super().__init__(layout, params)
        self.graph = list(Graph.empty(params.parties, params.edges))
        self.shapes, self.totals = table_of(_SHAPES), np.zeros(2, tally())  # of new edges, and of those that lead on
        self.widest = np.ones(2)  # the fans learned, out and in
        near, members, arrows = np.zeros((3, MOST_MEMBERS), np.int64)
        colours = np.zeros((2, MOST_MEMBERS), np.uint64)
        self._scratch = _Scratch(search_space(), near, members, arrows, colours, np.zeros(3, _LOOK))

    def adopt(self, shadow: Observations) -> bool:
        return False  # a sample of edges has lost their shapes

    def judge(self, observations: Observations, moments: Moments, guard: float, shared: Array) -> Assessment:
        notes, members = np.zeros(observations.size, _NOTE), np.empty((observations.size, MOST_MEMBERS), np.uint64)
        _judge(
            observations, moments, guard, self.pace, self.params.longest, Graph(*self.graph), self.shapes, self.totals,
            self.widest, self._scratch, notes, members,
        )  # fmt: skip

        def explain(row: int) -> Explanation:
            note = notes[row]
            found = self.explanation(_finding(note) if note["size"] else "", note["since"], moments.now[row])
            return found._replace(members=tuple(members[row, : note["size"]].tolist()))

        return Assessment(notes["raw_score"].copy(), notes["bits"].copy(), explain)


def _finding(note: Any) -> str:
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
    if note["count"]:
        return (
            f"{shape}, a shape closed by {note['count']:,.0f} events in {{window}} (usually {about(note['expected'])})"
        )
    return f"{shape}, a shape {'rarely' if note['usual'] > 0.2 else 'never'} seen before"


@kernel
def _look(
    look: Any, key: np.uint64, prior: float, shapes: Array, total: Any, step: int, now: float, pace: Pace
) -> None:
    """Count a shape, and weigh its rarity. One never seen counts as `prior` of a sighting."""
    look.slot = visit(shapes, key, step, pace)[0]
    shape = shapes[look.slot]
    add(shape, now)
    look.prior, look.frequent = prior, False
    look.evidence = math.log((total.usual + 1) / (shape.usual + prior))


@kernel
def _oddness(evidence: float) -> float:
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
def _judge(
    events: Observations, moments: Moments, guard: float, pace: Pace, longest: int, graph: Graph,
    shapes: Array, totals: Array, widest: Array, scratch: _Scratch, notes: Array, named: Array,
) -> None:  # fmt: skip
    total, onward, members, looks = totals[0], totals[1], scratch.members, scratch.looks
    for row in range(len(notes)):
        clock, now, codes, note = moments.clock[row], moments.now[row], events.codes[row], notes[row]
        if not (codes[0] and codes[1]) or codes[0] == codes[1]:
            continue
        step = int(clock)
        expire(graph, clock - pace.steps)
        ends = (
            meet(graph, moments.owner[row], codes[0], step, pace),
            meet(graph, moments.owner[row], codes[1], step, pace),
        )
        if not connect(graph, ends[OUT], ends[IN], clock, now, pace) or step < pace.steps:
            continue
        roll(total, step, pace)
        roll(onward, step, pace)
        add(total, now)
        for side in range(2):
            degree = max(graph.degree[ends[side], side], 1)
            prior = min((widest[side] + 2) / (degree + 2), 1.0) ** _FAN_TAIL
            _look(looks[side], key_of(side + 1, np.uint64(_fan_class(degree))), prior, shapes, total, step, now, pace)

        members[0], members[1] = ends
        note.cycle = cycle(graph, ends[OUT], ends[IN], longest, scratch.reached, scratch.near, members)
        note.size = add_mutual(graph, scratch.near, members, max(note.cycle, 2))
        note.edges, note.since = induce(graph, members[: note.size], scratch.arrows)
        key, knot = shape_of(scratch.arrows[: note.size], scratch.colours), looks[_KNOT]
        each_edge = min(max(total.usual / (onward.usual + 1), _EACH_EDGE[0]), _EACH_EDGE[1])
        _look(knot, key, each_edge ** -max(note.edges - 2.0, 0.0), shapes, total, step, now, pace)
        if note.size > 2:
            shape = shapes[knot.slot]
            surge, knot.expected = excess(shape.count, total.count, shape.usual, total.usual, pace)
            knot.frequent, knot.evidence = surge > knot.evidence, max(surge, knot.evidence)

        note.kind = _KNOT
        for side in range(2):
            if looks[side].evidence > looks[note.kind].evidence:
                note.kind = side
        look, shape = looks[note.kind], shapes[looks[note.kind].slot]
        note.raw_score, note.usual = (
            _oddness(look.evidence + _DITHER * (graph.live[1] * _GOLDEN % 1 - 0.5)),
            shape.usual,
        )
        note.bits = math.log2((total.usual + 1) / (shape.usual + look.prior))
        if look.frequent:
            note.count, note.expected = shape.count, look.expected
        if note.kind != _KNOT:
            note.since = now
            _note_fan(graph, ends[note.kind], note.kind, members, note)
        for place in range(note.size):
            named[row, place] = graph.parties[members[place]].code

        if events.action[row] == PEEK:
            continue
        total.fresh += 1
        onward.fresh += graph.degree[ends[IN], OUT] > 0
        for kind in range(3):
            look, shape = looks[kind], shapes[looks[kind].slot]
            if events.action[row] != LEARN or step < 2 * pace.steps or _oddness(look.evidence) <= guard:
                shape.fresh += 1
                if kind != _KNOT:
                    widest[kind] = max(widest[kind], graph.degree[ends[kind], kind])
            else:
                # An attack must not make its shape common, but a rare shape that keeps coming must earn its place.
                known = shape.usual + look.prior
                most = min(2 * known, 1 + (0 if look.frequent else known / 4)) / pace.steps
                shape.fresh = max(shape.fresh, min(shape.fresh + 1, most))
