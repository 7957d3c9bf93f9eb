import numpy as np

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import UNGUARDED, Layout, Observations
from tests.detectors.planted import only_incident
from tests.streams import HOUR, START, interleaved, part, replay

EDGES = {"categories": ["payer", "payee"], "window": "1h"}


def test_the_network_is_given_the_figures_of_a_party_and_of_two_hops():
    edges = np.random.default_rng(0).integers(1, 12, (80, 2))
    edges = edges[edges[:, 0] != edges[:, 1]]
    layout = Layout(0, 2, window=HOUR, step=HOUR, local_time=abs)
    detector = catalogue.build("embedding", layout, {"encoder": "graph"})
    detector.reserve(1, 0)
    detector.assess(Observations.of(np.zeros((len(edges), 0)), codes=edges), UNGUARDED)

    def figures(party):
        payees, payers = edges[edges[:, 0] == party, 1], edges[edges[:, 1] == party, 0]
        return [len(payees) - len(set(payees)), len(payers) - len(set(payers)), len(set(payees)), len(set(payers))]

    def partners(party):
        return list(dict.fromkeys(sum(edge) - party for edge in edges[::-1].tolist() if party in edge))[:4]

    for party, found in zip(edges[-1], detector.embedder.sample[2 * len(edges) - 2 :], strict=False):
        hops = [party], partners(party), [far for near in partners(party) for far in partners(near) if far != party]
        np.testing.assert_allclose(np.expm1(found), [np.sum(list(map(figures, hop)), axis=0) for hop in hops])


def payments(payers, payees, hour):
    times = START + HOUR * (hour + np.sort(np.random.default_rng(hour).uniform(size=len(payers))))
    return {"ts": times, "payer": np.array(payers, object), "payee": np.array(payees, object)}


def test_it_finds_a_collector_whose_own_figures_are_a_shops_where_no_pair_deals_twice():
    """Shops are paid by people who do little else. The collector is paid by parties who have each just been paid."""
    random = np.random.default_rng(0)
    hours = [
        payments(
            random.integers(0, 10**6, 120).astype(str), [f"shop{each}" for each in random.integers(0, 12, 120)], hour
        )
        for hour in range(30)
    ]
    mules = [f"mule{number}" for number in range(8)]
    ring = payments([*(f"victim{number}" for number in range(24)), *mules], [*3 * mules, *8 * ["collector"]], 28)
    incident = only_incident(
        EDGES | {"method": "embedding", "params": {"encoder": "graph"}},
        interleaved(*hours),
        interleaved(*hours, ring),
        simpler=EDGES | {"method": "dense_subgraph"},
    )
    assert "collector" in incident.evidence.members
    assert set(incident.evidence.members) & set(mules)


def test_after_an_adoption_it_learns_the_true_counts_and_not_those_of_a_thinned_sample():
    random, sizes = np.random.default_rng(0), (6000, 8000)
    payer, payee = np.c_[random.integers(10, 2000, (2, sizes[0])), random.integers(0, 6, (2, sizes[1]))]
    events = {"ts": START + 10.0 * np.arange(sum(sizes)), "payer": payer, "payee": payee}
    watch = EDGES | {"method": "embedding", "params": {"encoder": "graph"}, "adopt_after": "12h"}

    def learned(rows):
        monitor = replay({"time": "ts", "watches": {"w": watch}}, part(events, rows)).monitor
        embedder = monitor.watches["w"].model.scorer.detector.embedder
        return np.expm1(np.quantile(embedder.sample[: embedder.admitted, 0, 0], [0.25, 0.5]))

    np.testing.assert_allclose(learned(slice(None)), learned(slice(sizes[0], None)), rtol=0.15)
