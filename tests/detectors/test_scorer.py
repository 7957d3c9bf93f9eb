import numpy as np

from streamdetect import Monitor
from streamdetect.detectors.distributions import fisher


def test_a_watch_on_scores_is_never_surer_than_they_are_together():
    random = np.random.default_rng(0)
    events = {"card": random.integers(0, 300, 20_000), "amount": random.lognormal(3, 0.5, 20_000)}
    events["country"] = np.where(random.random(20_000) < 0.008, random.integers(6, 9, 20_000), events["card"] % 6)
    events["amount"][-1], events["country"][-1] = 900, 99
    watches = {
        "amount": {"fields": ["amount"], "by": ["card"]},
        "country": {"categories": ["country"], "by": ["card"]},
        "both": {"fields": ["score(amount)", "score(country)"], "by": ["card"]},
    }
    scores = Monitor.from_config({"watches": watches}).process(events).scores
    together = fisher(np.c_[scores["amount"], scores["country"]])
    assert (scores["both"][1000:] <= together[1000:] + 1e-6).all()
    assert scores["both"][-1] > 4
