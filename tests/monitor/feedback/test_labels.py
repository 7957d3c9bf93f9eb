"""Labels joined to their events, as seen through the fields that sum them."""

import math

import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.config.measures import LabelTally
from streamdetect.errors import ConfigError, InputError
from streamdetect.monitor.features.readings import Readings
from streamdetect.monitor.labels.labels import Labels
from streamdetect.stateful import pack
from tests.labelled import WAIT, config_with, payments, replay_labelled
from tests.streams import DAY, START, assert_same, part

SUMS = {"fields": ["label_count(shop over 1d)", "label_share(shop over 1d)"], "method": "zscore"}
LEARNER = {"fields": ["x", "y"], "method": "supervised"}


@pytest.fixture
def shown(monkeypatch):
    """The numbers that watches are given, a row for each event."""
    rows, inputs = [], Readings.inputs
    monkeypatch.setattr(Readings, "inputs", lambda *each: rows.extend(inputs(*each)) or inputs(*each))
    return rows


def after(size, **labels):
    config = config_with(w=SUMS)
    monitor = Monitor.from_config(config | {"labels": config["labels"] | labels})
    monitor.process(payments(size))
    return monitor


def test_sums_match_a_slow_twin_with_corrections_and_a_restart(shown, monkeypatch):
    counted, follow = [], Labels.follow

    def noting(*arguments):
        updates, columns = follow(*arguments)
        counted.extend(columns[LabelTally("", "shop", DAY).exact_column].numbers)
        return updates, columns

    monkeypatch.setattr(Labels, "follow", noting)
    events, random = payments(2500), np.random.default_rng(0)
    about, said = random.integers(10, 2500, 1500), random.integers(0, 2, 1500)
    due = events["ts"][about] + 60.0 * random.integers(1, 800, 1500)
    monitor = Monitor.from_config(config_with(w=SUMS))
    monitor.label(about, said, due)
    monitor.process(part(events, slice(1234)))
    Monitor.from_config(config_with(w=SUMS), monitor.save()).process(part(events, slice(1234, None)))

    known = {}
    for step, now in enumerate(events["ts"]):
        for event, label in zip(about[due == now], said[due == now], strict=True):
            if step - event <= 601 and known.get(event, [None])[0] != label:
                known[event] = label, now
        same = events["shop"] == events["shop"][step]
        count = sum(label * math.exp((at - now) / DAY) for event, (label, at) in known.items() if same[event])
        total = np.exp((events["ts"][:step][same[:step]] - now) / DAY).sum()
        exact = sum(label for event, (label, at) in known.items() if same[event] and at >= now - DAY)
        assert counted[step] == exact
        assert shown[step] == pytest.approx([count, min(count / max(total, 1), 1)], abs=2e-4)


def test_a_label_between_two_batches_is_one_that_falls_due_there():
    events, config = payments(1500), config_with(w=LEARNER)
    cuts = (np.flatnonzero(events["fraud"][:1200]) + 300).tolist()
    one, other = replay_labelled(config, events), replay_labelled(config, events, cuts=cuts, ahead=False)
    assert not one.monitor.status()[0].awaits_labels
    np.testing.assert_allclose(one.score, other.score, atol=1e-6)


def test_every_label_is_counted():
    monitor = after(1000)
    monitor.label([999, "999", 999.0, 5, "unheard of", None, 998, 1005], [1, True, "true", 1, 1, 1, "perhaps", 1])
    monitor.label(997, at=START + 100 * DAY)
    monitor.process(payments(10, start=1000) | {"id": [None, *range(1001, 1010)]})
    status = monitor.label_status()
    assert (status.joined, status.unmatched, status.joined_later, status.unreadable, status.scheduled) == (
        3,
        3,
        1,
        2,
        1,
    )
    assert (status.waiting, status.without_id) == (601, 1)


def test_an_id_that_was_saved_with_decimals_finds_its_event():
    monitor = Monitor.from_config({"id": "id", "labels": {}, "watches": {"n": {"rule": "n > 1"}}})
    monitor.process([{"id": each} for each in (17, "18.00", "1.10", "007")])
    monitor.label(["17.0", 18, "1.1", "7.0"])
    assert (monitor.label_status().joined, monitor.label_status().unmatched) == (2, 2)


def test_a_label_that_overtakes_its_event_counts_only_after_it(shown):
    monitor = after(20)
    monitor.label(20)
    monitor.process(payments(2, start=20) | {"shop": [7, 7]})
    assert [round(row[0], 2) for row in shown[20:]] == [0, 1]


def test_when_there_is_no_room_the_latest_events_and_a_sample_of_the_others_still_wait():
    monitor = after(20_000, wait="30d", max_events=2000)
    status = monitor.label_status()
    assert status.waiting <= 2000
    assert status.waiting + status.cut_short == 20_000
    monitor.label(range(19_000, 20_000))
    assert monitor.label_status().joined == 1000
    monitor.label(range(10_000))
    assert 200 < monitor.label_status().joined - 1000 < 500


def test_a_wait_cut_short_teaches_no_fraud_as_normal_whatever_the_batches():
    events = payments(12_000)
    config = config_with(
        w=LEARNER | {"fields": ["x", "y", "label_count(shop over 1d)"], "params": {"refit_every": 500}}
    )
    config["labels"] = {"wait": "5d", "max_events": 4000}
    whole = replay_labelled(config, events, delay=3 * DAY)
    model = whole.monitor.watches["w"].model
    assert whole.monitor.label_status().cut_short > 4000
    for normal in (model.examples.normal.kept(), model.scorer.detector.fitted_on[0]):
        assert len(normal) > 300
        assert not events["fraud"][normal["position"]].any()
    assert model.scorer.detector.odds == pytest.approx(0.02, rel=0.4)
    assert_same(whole, replay_labelled(config, events, delay=3 * DAY, cuts=[3999, 4000, 7777, 9001], restart=True))


def test_the_events_that_wait_stay_within_max_memory():
    config = config_with(w=SUMS, learner=LEARNER) | {"labels": {"wait": "300d"}, "max_memory": "16MB"}
    monitor = Monitor.from_config(config)
    monitor.process(payments(60_000))
    tables = [monitor.labels.join.waiting, monitor.watches["learner"].model.examples.waiting]
    assert monitor.lost_to_memory()["labels"] == monitor.label_status().cut_short
    assert 0.3e6 < sum(len(pack(each.state())) for each in tables) < 1e6


@pytest.mark.parametrize("spread", [0, 1])
def test_anomalous_labels_alone_teach_true_probabilities_before_any_wait_has_ended(spread):
    """Four in five payments of the last shop are frauds, and hardly any others. Delays are fixed or exponential."""
    events, random = payments(12_000), np.random.default_rng(1)
    events["fraud"] = random.random(12_000) < np.where(risky := events["shop"] == 29, 0.8, 0.002)
    watch = {
        "fields": ["shop", "x"],
        "method": "supervised",
        "statistic_threshold": 0.5,
        "params": {"refit_every": 500},
    }
    delay = DAY * (random.exponential(size=12_000) if spread else 1)
    flagged = replay_labelled(config_with(w=watch) | {"labels": {}}, events, delay=delay).anomalous[6000:]
    assert flagged[risky[6000:]].mean() > 0.85
    assert flagged[~risky[6000:]].mean() < 0.002


def test_events_that_no_label_could_find_are_never_taken_for_normal():
    events = payments(3000)
    events["id"] = np.where(events["id"] % 2, events["id"], np.nan)
    monitor = replay_labelled(config_with(w=LEARNER) | {"labels": {}}, events).monitor
    assert (monitor.watches["w"].model.scorer.detector.fitted_on[0]["position"] % 2).all()


@pytest.mark.parametrize(
    ("labels", "by", "count", "words"),
    [
        ({"source": "in/chargebacks.csv"}, ["id"], 3, "id 2000: shop 7 had 3 chargebacks in the last week"),
        ({"source": "cb.csv", "name": "disputes"}, ["shop"], 1, "shop 7 had 1 dispute in the last week"),
        ({"source": "cb.csv"}, [], 2, "shop 7 had 2 anomalous labels in the last week"),
    ],
)
def test_an_incident_counts_the_labels_in_words(labels, by, count, words):
    watch = {"fields": ["label_count(shop over 7d)", "label_share(shop over 7d)"], "by": by}
    monitor = Monitor.from_config(config_with(w=watch) | {"labels": labels})
    monitor.process(events := payments(2000))
    monitor.label(events["id"][events["shop"] == 7][-count:])
    [incident] = monitor.process(payments(1, start=2000) | {"shop": [7]}).incidents
    assert incident.summary.removesuffix("; id 2000") == words


def test_a_wild_time_holds_up_no_other_event_and_a_tick_ends_waits():
    monitor, events = after(0), payments(1000)
    events["ts"][50] += 365 * DAY
    monitor.process(events)
    assert monitor.label_status().waiting == 601
    monitor.tick(events["ts"][-1] + WAIT + 1)
    assert monitor.label_status().waiting == 0


def test_a_correction_takes_the_example_back():
    monitor = Monitor.from_config(config_with(w=LEARNER))
    monitor.process(payments(100))
    monitor.label([1, 2, 3, 2, 3, 3], [1, 1, 1, 0, 0, 1])
    examples = monitor.watches["w"].model.examples
    assert examples.anomalous.kept()["position"].tolist() == [1, 3]
    assert examples.normal.kept()["position"].tolist() == [2]


def test_labels_outlive_the_adoption_of_a_lasting_change():
    events, config = payments(6000), config_with(w=LEARNER | {"adopt_after": "2h"})
    events["x"][4000:] += 1e9
    whole = replay_labelled(config, events)
    assert whole.monitor.status()[0].adopted
    assert not whole.monitor.status()[0].awaits_labels
    assert_same(whole, replay_labelled(config, events, cuts=range(4001, 4400, 37), restart=True))


def test_a_watch_added_later_learns_from_the_events_that_it_saw():
    saved = after(1000).save()
    monitor = Monitor.from_config(config_with(w=SUMS, new=LEARNER | {"fields": ["label_count(id over 1h)"]}), saved)
    monitor.process(payments(100, start=1000))
    monitor.label([990, 1090])
    assert monitor.watches["new"].model.examples.anomalous.kept()["position"].tolist() == [1090]


def test_wrong_calls_say_what_to_do():
    with pytest.raises(ConfigError, match="Add `id` and `labels"):
        Monitor.from_config({"watches": {"w": {"fields": ["x"]}}}).label(1)
    with pytest.raises(InputError, match="3 ids but 2 in `anomalous`"):
        after(0).label([1, 2, 3], [0, 1])
    with pytest.raises(InputError, match="epoch seconds"):
        after(0).label(1, at="tomorrow")


def test_a_watch_reads_the_score_of_one_listed_after_it_in_training_too(shown, tmp_path):
    (train := tmp_path / "normal.csv").write_text("x\n" + "\n".join(map(str, payments(500)["x"])))
    watches = {"second": {"fields": ["score(first)"]}, "first": {"fields": ["x"]}}
    config = {"train": str(train), "watches": watches}
    saved = Monitor.from_config(config | {"watches": {"first": watches["first"]}}).save()
    scores = Monitor.from_config(config, saved).process(payments(50, 1)).scores
    assert list(scores) == ["second", "first"]
    assert np.isfinite(scores["second"]).all()
    np.testing.assert_array_equal(np.ravel(shown[-50:]), scores["first"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"id": None}, "labels: labels are joined on each event's id"),
        ({"labels": None}, r"watches.w: label_count\(shop over 1d\) needs `id` and `labels`"),
        ({"labels": {"wiat": "1d"}}, "The nearest is 'wait'"),
        ({"labels": {"source": "-"}, "source": "-"}, "only one reader"),
        ({"shard_by": "card", "watches": {"w": SUMS | {"by": ["card"]}}}, "only a part of the labels"),
        ({"watches": {"w": {"fields": ["label_share(shop)"]}}}, r"such as label_share\(terminal over 7d\)"),
        ({"watches": {"w": {"fields": ["score(v)"]}}}, "there is no watch 'v'"),
        ({"watches": {"w": {"fields": ["score(w)"]}}}, "as in w reads w"),
        ({"watches": {a: {"fields": [f"score({b})"]} for a, b in ("ab", "bc", "ca")}}, "a reads b reads c reads a"),
    ],
)
def test_a_wrong_config_is_refused_at_load(settings, message):
    with pytest.raises(ConfigError, match=message):
        Monitor.from_config(config_with(w=SUMS) | settings)
