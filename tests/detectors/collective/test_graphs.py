from itertools import permutations

import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path

from streamdetect.detectors.collective import shapes
from streamdetect.detectors.shared.tallies import Decay
from streamdetect.monitor import iso
from tests.detectors.collective.crowds import RINGS, SCENARIOS, clique, cycle, ordinary, rewritten
from tests.streams import START, part, replay

ROWS = 18_010 + 4 * np.arange(40)


def incidents(method, events):
    watch = {"method": method, "categories": ["source", "target"], "window": "30m"}
    return replay({"time": "ts", "watches": {"w": watch}}, events).incidents


def shape_of(matrix):
    arrows = (matrix << np.arange(len(matrix))).sum(axis=1)
    return int(shapes.shape_of(arrows, np.zeros((2, len(matrix)), np.uint64)))


def test_shapes_are_the_218_directed_graphs_on_four_parties():
    orders, classes = [np.ix_(order, order) for order in permutations(range(4))], set()
    for bits in range(4096):
        matrix = np.zeros((4, 4), np.int64)
        matrix[~np.eye(4, dtype=bool)] = bits >> np.arange(12) & 1
        classes.add((shape_of(matrix), min(matrix[order].tobytes() for order in orders)))
    assert len(classes) == len({shape for shape, _ in classes}) == len({least for _, least in classes}) == 218


def test_the_cycle_found_is_a_shortest_one_in_the_window():
    graph, decay, lengths = shapes.Graph.empty(1024, 1024), Decay(1, 0.0, 50.0, 0.0), set()
    near, members = np.zeros((2, shapes.MOST_MEMBERS), np.int64)
    added = {}
    for number, (one, other) in enumerate(np.random.default_rng(0).integers(1, 61, (1500, 2)).tolist()):
        clock = number / 64
        if one == other:
            continue
        shapes.expire(graph, clock - 1)
        source, target = (shapes.count_party(graph, 1, np.uint64(code), int(clock), decay) for code in (one, other))
        if shapes.connect(graph, source, target, clock, clock, decay):
            added[one, other] = clock
        matrix = np.zeros((61, 61))
        matrix[tuple(np.transpose([edge for edge, when in added.items() if when > clock - 1]))] = 1
        matrix[other, one] = 0  # there and back is no cycle
        shortest = 1 + shortest_path(matrix, indices=other)[one]
        length = shapes.cycle(graph, source, target, 10, shapes.search_space(), near, members)
        assert length == (shortest if shortest <= 10 else 0)
        ring = graph.parties["code"][members[:length]].astype(int)
        assert matrix[ring, np.roll(ring, -1)].all()
        lengths.add(length)
    assert lengths >= {0, 3, 4, 5, 6, 7, 8}


@pytest.mark.parametrize(("hub", "spokes"), [("target", "source"), ("source", "target")])
def test_subgraph_names_a_fan(hub, spokes):
    names = [f"p{number}" for number in range(100, 140)]
    (incident,) = incidents("subgraph", rewritten(ordinary(20_000), ROWS, **{hub: "p7", spokes: names}))
    assert incident.evidence.members[0] == "p7"
    assert set(incident.evidence.members[1:]) <= set(names)
    assert f"one {hub}" in incident.summary


def test_subgraph_finds_a_known_shape_that_is_suddenly_frequent():
    events, random = ordinary(20_000), np.random.default_rng(1)
    for first in [*range(0, 18_000, 150), *range(18_003, 18_170, 5)]:
        ring = np.char.add("p", random.choice(2000, 3, replace=False).astype(str))
        events["source"][first : first + 3], events["target"][first : first + 3] = ring, np.roll(ring, -1)
    found = incidents("subgraph", events)
    assert found
    assert all(18_000 < each.position < 18_180 and "a cycle of 3" in each.summary for each in found)


def test_subgraph_finds_a_cycle_that_takes_many_windows_to_form_if_its_pairs_deal_repeatedly():
    """A window holds 180 events, and two of the ring's at most."""
    rows = 18_000 + 100 * np.arange(14)
    assert not incidents("subgraph", cycle(ordinary(20_000), rows[:7]))
    (incident,) = incidents("subgraph", cycle(ordinary(20_000), rows))
    assert incident.position == rows[-1]
    assert sorted(incident.evidence.members) == RINGS[0]
    assert "a cycle of 7 from source to target, each pair dealing repeatedly" in incident.summary
    assert incident.evidence.span.start == iso(ordinary(20_000)["ts"][rows[7]])


def test_subgraph_is_not_surprised_by_each_new_knot_where_regular_partners_make_large_ones():
    events, random = ordinary(60_000), np.random.default_rng(2)
    source, partners = random.integers(0, 500, 60_000), random.integers(0, 500, (500, 3))
    target = partners[source, random.integers(0, 3, 60_000)]
    events["source"], events["target"] = np.char.add("p", np.array([source, target]).astype(str))
    filled = 2 * 16 * 180
    assert sum(each.position > filled for each in incidents("subgraph", events)) <= 1


def among_hubs(busy, skew):
    random, size, shares = np.random.default_rng(12), 56_000, np.arange(1, 5001) ** -skew
    events = {"ts": START + np.sort(random.uniform(0, 14 * 86_400, size))}
    for end in ("source", "target"):
        events[end] = random.choice(5000, size, p=shares / shares.sum() if end in busy else None)
    return events


def by_the_day(events):
    watch = {"method": "subgraph", "categories": ["source", "target"], "window": "1d", "step": "1h"}
    return replay({"time": "ts", "budget": "1/week", "watches": {"w": watch}}, events).incidents


@pytest.mark.parametrize(("busy", "skew"), [(("source", "target"), 1.0), (("target",), 1.0), (("target",), 1.4)])
def test_subgraph_keeps_its_budget_among_hubs(busy, skew):
    """Hubs meet again by chance, and an edge between two of them closes a triangle with each partner they share."""
    assert len(by_the_day(among_hubs(busy, skew))) <= 2


@pytest.mark.parametrize("gap", [5, 700], ids=["fast", "slow"])
def test_subgraph_finds_a_ring_where_hubs_make_a_new_shape_all_the_time(gap):
    events, ring, rows = among_hubs(("source", "target"), 1.0), 6000 + np.arange(6), 28_000 + gap * np.arange(18)
    events["source"][rows], events["target"][rows] = np.tile(ring, 3), np.tile(np.roll(ring, -1), 3)
    assert set(map(str, ring)) in [set(each.evidence.members) for each in by_the_day(events)]


def test_dense_subgraph_counts_a_rings_dealings_and_leaves_out_bystanders():
    events = rewritten(clique(ordinary(20_000), ROWS), ROWS[-7:] - 1, source=RINGS[0])
    (incident,) = incidents("dense_subgraph", events)
    assert sorted(incident.evidence.members) == RINGS[0]
    assert incident.summary.startswith("40 events")


def test_a_coordinated_flood_is_one_incident():
    events = rewritten(ordinary(20_000), np.arange(18_010, 18_160), source=np.resize(RINGS[1], 150), target="p7")
    (incident,) = incidents("dense_subgraph", events)
    assert set(incident.evidence.members) == {"p7", *RINGS[1]}


def test_parties_that_always_deal_heavily_are_normal():
    assert not incidents("dense_subgraph", clique(ordinary(20_000), np.arange(0, 20_000, 4)))


def test_a_busy_pair_among_ever_new_ones_is_normal_from_the_start():
    events = rewritten(ordinary(200_000), np.arange(0, 200_000, 20), source="p1", target="p2")
    events["ts"] = events["ts"][0] + 0.2 * np.arange(200_000)
    assert not incidents("dense_subgraph", events)


def test_a_pair_is_normal_again_after_its_flood():
    usual, flood = np.arange(0, 30_000, 10), np.arange(1801, 9000, 2)
    events = rewritten(ordinary(30_000), np.r_[usual, flood], source="p1", target="p2")
    (incident,) = incidents("dense_subgraph", events)
    assert incident.ended <= iso(events["ts"][9180])


def test_a_real_ring_is_held_across_a_pause_and_does_not_hold_a_harmless_one():
    day, config = (
        8640,
        {"time": "ts", "watches": {"w": {"method": "dense_subgraph", **SCENARIOS["dense_subgraph"].watch}}},
    )
    rows = np.arange(2 * day + 10, 5 * day, 5)
    events = clique(clique(ordinary(5 * day), rows[(rows < 2.2 * day) | (rows > 2.6 * day)]), rows + 1, 1)
    start = replay(config, part(events, slice(2 * day + 400)), finish=False)
    (real,) = (each for each in start.incidents if RINGS[0][0] in each.evidence.members)
    start.monitor.mark(real.id, "real")
    start.monitor.process(part(events, slice(2 * day + 400, None)))
    (firing,) = start.monitor.firing()
    assert firing.id != real.id
    assert RINGS[0][0] in firing.evidence.members
    assert start.monitor.status()[0].adopted == 1
