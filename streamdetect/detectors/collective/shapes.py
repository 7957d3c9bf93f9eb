"""The directed graph of a window's edges, and the shapes that a new edge completes in it."""

import math
from typing import NamedTuple

import numpy as np

from streamdetect.arrays import Array, record
from streamdetect.compiled import kernel
from streamdetect.detectors.shared.hash_tables import key_of
from streamdetect.detectors.shared.tallies import Decay, find, table_of, visit

OUT, IN = range(2)
MOST_MEMBERS = 12
_NEIGHBOURS = 8  # the latest edges followed from each party
_MOST_REACHED = 128  # parties, from each end, in the search for a cycle
_RENEW = 1 / 8  # of the window: a repeated edge younger than this is left where it is
_EDGE = record(clock="f8", time="f8", pair="u8", knot="u8")  # `knot` is a hash of its latest knot's members
_REACHED = record(party="i8", before="i8", depth="i8")


class Graph(NamedTuple):
    """Edges are numbered from 1 as they come, and kept in a ring. Each party's are chained, latest first."""

    parties: Array
    latest: Array  # [party, side]: an edge's number
    degree: Array  # [party, side]
    pairs: Array  # the number of each ordered pair's edge
    edges: Array  # `pair` is 0 once the edge has been renewed
    ends: Array  # [edge, side]: the party that it goes out of, and into
    earlier: Array  # [edge, side]: the next in that party's chain
    live: Array  # the first number in the window, and the next to be given

    @classmethod
    def empty(cls, parties: int, edges: int) -> "Graph":
        table = table_of(parties, code="u8", reached="i8")
        return cls(
            table, np.zeros((len(table), 2), np.int64), np.zeros((len(table), 2), np.int32),
            table_of(2 * edges, edge="i8"), np.zeros(edges, _EDGE), np.zeros((edges, 2), np.int32),
            np.zeros((edges, 2), np.int64), np.ones(2, np.int64),
        )  # fmt: skip


def search_space() -> Array:
    return np.zeros(2 * _MOST_REACHED, _REACHED)


@kernel
def _pair_key(graph: Graph, source: int, target: int) -> np.uint64:
    return key_of(1, key_of(2, graph.parties[source].key) + graph.parties[target].key)


@kernel
def _is_current(graph: Graph, edge: int) -> bool:
    """False once it is renewed, or once one of its parties has lost its slot."""
    return bool(graph.edges[edge].pair == _pair_key(graph, graph.ends[edge, OUT], graph.ends[edge, IN]))


@kernel
def _remove(graph: Graph, edge: int) -> None:
    if graph.edges[edge].pair:
        graph.edges[edge].pair = 0
        for side in range(2):
            graph.degree[graph.ends[edge, side], side] = max(graph.degree[graph.ends[edge, side], side] - 1, 0)


@kernel
def expire(graph: Graph, before: float) -> None:
    """Also makes room for one more edge."""
    live, room = graph.live, len(graph.edges)
    while live[0] < live[1] and (graph.edges[live[0] % room].clock <= before or live[1] - live[0] >= room):
        _remove(graph, live[0] % room)
        live[0] += 1


@kernel
def count_party(graph: Graph, owner: int, code: np.uint64, step: int, decay: Decay) -> int:
    party, new = visit(graph.parties, key_of(owner, code), step, decay)
    graph.parties[party].count += 1
    if new:
        graph.parties[party].code = code
        for side in range(2):
            graph.latest[party, side] = graph.degree[party, side] = 0
    return party


@kernel
def edge_between(graph: Graph, source: int, target: int) -> int:
    """Its place in the ring, or -1."""
    key = _pair_key(graph, source, target)
    slot = find(graph.pairs, key)
    if slot < 0 or graph.pairs[slot].key != key or graph.pairs[slot].edge < graph.live[0]:
        return -1
    return int(graph.pairs[slot].edge % len(graph.edges))


@kernel
def last_step(graph: Graph, source: int, target: int) -> float:
    """When the pair's edge was last made, even if it has expired; -inf for a pair that is not remembered."""
    key = _pair_key(graph, source, target)
    slot = find(graph.pairs, key)
    return float(graph.pairs[slot].step) if slot >= 0 and graph.pairs[slot].key == key else -math.inf


@kernel
def connect(graph: Graph, source: int, target: int, clock: float, time: float, decay: Decay) -> bool:
    """Say whether the edge is new, or renewed. One repeated all the time is renewed only now and then."""
    old = edge_between(graph, source, target)
    if old >= 0:
        if clock - graph.edges[old].clock < _RENEW * decay.steps:
            return False
        _remove(graph, old)
    key, number = _pair_key(graph, source, target), graph.live[1]
    pair, edge = graph.pairs[visit(graph.pairs, key, int(clock), decay)[0]], number % len(graph.edges)
    pair.edge, pair.count = number, 1.0
    graph.edges[edge].clock, graph.edges[edge].time, graph.edges[edge].pair = clock, time, key
    graph.edges[edge].knot = 0
    for side, party in enumerate((source, target)):
        graph.ends[edge, side], graph.earlier[edge, side] = party, graph.latest[party, side]
        graph.latest[party, side] = number
        graph.degree[party, side] += 1
    graph.live[1] += 1
    return True


@kernel
def neighbours(graph: Graph, party: int, side: int, found: Array) -> int:
    """Fill `found` with the other ends of the party's latest edges on one side, and say how many there are."""
    number, count = graph.latest[party, side], 0
    for _ in range(4 * len(found)):
        if number < graph.live[0] or count == len(found):
            break
        edge = number % len(graph.edges)
        if _is_current(graph, edge):
            found[count] = graph.ends[edge, 1 - side]
            count += 1
        number = graph.earlier[edge, side]
    return count


@kernel
def _mark(graph: Graph, reached: Array, place: int, party: int, before: int, depth: int) -> None:
    reached[place].party, reached[place].before, reached[place].depth = party, before, depth
    graph.parties[party].reached = place


@kernel
def cycle(graph: Graph, source: int, target: int, longest: int, reached: Array, near: Array, members: Array) -> int:
    """Put in `members`, in order, a shortest cycle of three or more through the edge. Returns its length, or 0.

    The search is breadth-first: forward from the target, in the first half of `reached`, and back from the source.
    """
    _mark(graph, reached, 0, target, -1, 1)
    _mark(graph, reached, _MOST_REACHED, source, -1, 1)
    forward, forward_end, back, back_end = 0, 1, _MOST_REACHED, _MOST_REACHED + 1
    while forward < forward_end and back < back_end and reached[forward].depth + reached[back].depth <= longest:
        side = OUT if reached[forward].depth <= reached[back].depth else IN
        here = forward if side == OUT else back
        forward, back = forward + (side == OUT), back + (side == IN)
        for party in near[: neighbours(graph, reached[here].party, side, near[:_NEIGHBOURS])]:
            there = graph.parties[party].reached
            if (there < forward_end or _MOST_REACHED <= there < back_end) and reached[there].party == party:
                length = reached[here].depth + reached[there].depth
                if (there < _MOST_REACHED) != (side == OUT) and 2 < length <= longest:
                    for place in (here, there):
                        while place >= 0:
                            stop = reached[place]
                            order = stop.depth if place < _MOST_REACHED else (length + 1 - stop.depth) % length
                            members[order], place = stop.party, stop.before
                    return int(length)
            elif side == OUT and forward_end < _MOST_REACHED:
                _mark(graph, reached, forward_end, party, here, reached[here].depth + 1)
                forward_end += 1
            elif side == IN and back_end < 2 * _MOST_REACHED:
                _mark(graph, reached, back_end, party, here, reached[here].depth + 1)
                back_end += 1
    return 0


@kernel
def _touches(graph: Graph, one: int, other: int) -> bool:
    return edge_between(graph, one, other) >= 0 or edge_between(graph, other, one) >= 0


@kernel
def add_mutual(graph: Graph, near: Array, members: Array, size: int) -> int:
    """Add those who deal with both of the first two members, and return the new size."""
    first, second = members[0], members[1]
    if graph.degree[first, OUT] + graph.degree[first, IN] > graph.degree[second, OUT] + graph.degree[second, IN]:
        first, second = second, first
    for side in range(2):
        for party in near[: neighbours(graph, first, side, near[:_NEIGHBOURS])]:
            fresh = size < len(members)
            for member in members[:size]:
                fresh &= member != party
            if fresh and _touches(graph, party, second):
                members[size] = party
                size += 1
    return size


@kernel
def induce(graph: Graph, members: Array, arrows: Array) -> tuple[int, float]:
    """Set a bit in `arrows[i]` for each member to whom the i-th has an edge. Returns how many, and the first's time."""
    count, since = 0, math.inf
    for source in range(len(members)):
        arrows[source] = 0
        for target in range(len(members)):
            edge = edge_between(graph, members[source], members[target]) if source != target else -1
            if edge >= 0:
                arrows[source] |= 1 << target
                count, since = count + 1, min(since, graph.edges[edge].time)
    return count, since


@kernel
def claim_edges(graph: Graph, members: Array, arrows: Array) -> bool:
    """Mark a knot's edges as its own. Returns False if one was last part of a knot among other parties."""
    knot, is_separate = np.uint64(0), True
    for member in members:
        knot += graph.parties[member].key
    for source in range(len(members)):
        for target in range(len(members)):
            if arrows[source] >> target & 1:
                edge = graph.edges[edge_between(graph, members[source], members[target])]
                is_separate &= edge.knot == knot or not edge.knot
                edge.knot = knot
    return is_separate


@kernel
def _hashed(bits: np.uint64, salt: int) -> np.uint64:
    bits = key_of(salt, bits)
    return key_of(salt, bits ^ (bits >> np.uint64(29)))


@kernel
def shape_of(arrows: Array, colours: Array) -> np.uint64:
    """A hash that ignores the members' numbering: Weisfeiler-Lehman refinement, with each in turn marked."""
    size, shape = len(arrows), np.uint64(0)
    for picked in range(size):
        for member in range(size):
            colours[0, member] = 1 + (member == picked)
        for turn in range(3):
            old, new = colours[turn % 2], colours[1 - turn % 2]
            for member in range(size):
                new[member] = _hashed(old[member], 1)
            for source in range(size):
                for target in range(size):
                    if arrows[source] >> target & 1:
                        new[source] += _hashed(old[target], 2)
                        new[target] += _hashed(old[source], 3)
        whole = np.uint64(0)
        for member in range(size):
            whole += _hashed(colours[1, member], 4)
        shape += _hashed(whole, 5)
    return shape
