"""A new normal does not page for ever, an attack never becomes one, and people have the last word."""

import numpy as np
import pytest

from streamdetect import Monitor
from streamdetect.errors import UnknownIncidentError, VerdictError
from streamdetect.monitor import current_verdict
from tests.streams import Outcome, assert_same, one_watch, part, replay, series

DAY = 1440  # events, a minute apart
watches = pytest.mark.parametrize(
    "watch",
    [{}, {"by": ["host"]}, {"fields": ["x", "y"]}, {"fields": ["x", "y"], "by": ["host"]}],
    ids=lambda watch: "-".join(watch.get("fields", []) + watch.get("by", [])),
)


def days(count, hosts=1):
    random, size = np.random.default_rng(0), count * DAY * hosts
    return series(random.normal(100, 5, size), 60 / hosts, y=random.normal(7, 1, size), host=np.arange(size) % hosts)


def config(**watch):
    return one_watch(budget="1/50w", **watch)


def go_on(outcome, events, start, stop=None):
    result = outcome.monitor.process(part(events, slice(start, stop)))
    return Outcome(outcome.monitor, result.score, result.anomalous, result.changes)


@watches
def test_a_lasting_shift_is_one_incident_and_then_the_new_normal(watch):
    events = days(9)
    events["x"][3 * DAY :] += 200
    events["x"][8 * DAY] += 100
    shift, spike = replay(config(**watch), events).incidents
    assert (shift.position, shift.status, current_verdict(shift)) == (3 * DAY, "resolved", "adopted")
    assert DAY <= shift.anomalies <= 1.2 * DAY
    assert shift.resolution == "adopted"
    assert shift.summary.endswith("is now taken for normal unless you undo that")
    assert shift.verdicts[0].undo_until.startswith("2023-11-26")
    assert spike.position == 8 * DAY


@watches
def test_an_attack_of_hours_is_not_adopted(watch):
    events = days(11)
    events["x"][3 * DAY : 3 * DAY + 600] += 200
    events["x"][10 * DAY : 10 * DAY + 600] += 200
    first, second = replay(config(**watch), events).incidents
    assert (first.anomalies, second.anomalies, first.verdicts) == (600, 600, [])
    assert second.score > 0.8 * first.score


@watches
@pytest.mark.parametrize("every", [2, 10])
def test_fraud_among_ordinary_events_is_never_adopted(watch, every):
    events = days(10)
    events["x"][4 * DAY :: every] += 200
    outcome = replay(config(**watch), events)
    assert outcome.anomalous[4 * DAY :: every].all()
    assert outcome.monitor.status()[0].adopted == 0


def test_a_quiet_weekend_adopts_nothing():
    events = days(4)
    events["x"][3 * DAY :] += 200
    events["ts"][3 * DAY + 300 :] += 2 * 86_400
    outcome = replay(config(), part(events, slice(3 * DAY + 900)))
    assert outcome.anomalous[3 * DAY :].all()


def test_adoption_can_be_switched_off():
    events = days(7)
    events["x"][3 * DAY :] += 200
    assert [each.status for each in replay(config(adopt_after="never"), events).incidents] == ["firing"]


@watches
def test_an_attack_marked_real_fires_for_as_long_as_it_lasts(watch):
    events = days(16)
    events["x"][3 * DAY : 7 * DAY] += 200
    events["x"][15 * DAY : 15 * DAY + 100] += 200
    start = replay(config(**watch), part(events, slice(3 * DAY + 60)), finish=False)
    (marked,) = start.monitor.mark(start.incidents[0].id, "real", by="night shift", at="2023-11-18T01:00:00Z").incidents
    assert (marked.status, marked.verdicts[0].by) == ("firing", "night shift")
    first, second = go_on(start, events, 3 * DAY + 60).incidents
    assert (first.id, first.anomalies, current_verdict(first), second.anomalies) == (marked.id, 4 * DAY, "real", 100)
    assert second.score > 0.8 * first.score


@watches
def test_an_adoption_can_be_undone(watch):
    events = days(9)
    events["x"][3 * DAY :] += 200
    start = replay(config(**watch), part(events, slice(5 * DAY)), finish=False)
    start.monitor.undo(start.incidents[0].id)
    after = go_on(start, events, 5 * DAY)
    assert after.anomalous.all()
    assert [each.status for each in after.incidents] == ["firing"]


@pytest.mark.parametrize("by", [[], ["host"]])
@pytest.mark.parametrize("unheard", [{"min_change": 1000}, {"for": "30d"}, {"statistic_threshold": 1e9}], ids=str)
def test_a_change_that_never_pages_is_adopted_with_a_notice_that_can_undo_it(by, unheard):
    events = days(7)
    events["x"][3 * DAY :] += 200
    start = replay(config(by=by, **unheard), part(events, slice(6 * DAY)), finish=False)
    ((kind, notice),) = [(change.kind, change.incident) for change in start.changes]
    assert (kind, notice.resolution, notice.entity) == ("resolved", "adopted", dict.fromkeys(by, "0"))
    assert notice.evidence.fields[0].observed > 250
    assert np.median(start.score[5 * DAY :]) < 1
    cuts = range(4 * DAY - 100, 4 * DAY + 200, 70)
    assert_same(start, replay(config(by=by, **unheard), part(events, slice(6 * DAY)), cuts, restart=True, finish=False))
    start.monitor.undo(notice.id)
    after = go_on(start, events, 6 * DAY)
    assert (after.score.min() > 5, after.changes) == (True, [])


def test_undoing_a_verdict_takes_back_its_own_adoption_and_no_other():
    events = days(11)
    events["x"][3 * DAY :] += 200
    events["x"][5 * DAY :] += 400
    events["x"][7 * DAY :] += 800
    start = replay(config(by=["host"]), part(events, slice(7 * DAY + 60)), finish=False)
    monitor, (first, _, third) = start.monitor, start.incidents
    monitor.mark(third.id, "normal")
    assert not go_on(start, events, 7 * DAY + 60, 10 * DAY).incidents
    assert monitor.status()[0].adopted == 3
    events["x"][10 * DAY :] = 100 + np.resize([0, 200, 600, 1400], DAY)
    monitor.undo(third.id)
    assert go_on(start, events, 10 * DAY, 10 * DAY + 4).anomalous.tolist() == [True, True, False, True]
    monitor.undo(first.id)
    assert go_on(start, events, 10 * DAY + 4, 10 * DAY + 8).anomalous.tolist() == [False, True, True, True]
    assert not any(map(current_verdict, monitor.incidents()))


def test_an_adoption_cannot_be_undone_for_ever():
    events = days(14)
    events["x"][3 * DAY :] += 200
    outcome = replay(config(), events)
    with pytest.raises(VerdictError, match="too long ago"):
        outcome.monitor.undo(outcome.incidents[0].id)


@watches
def test_adoption_is_the_same_however_the_stream_is_cut(watch):
    events = days(6, hosts=2)
    events["x"][6 * DAY :] += 200
    cuts = range(500, 12 * DAY, 1111)
    assert_same(replay(config(**watch), events), replay(config(**watch), events, cuts, restart=True))


def test_a_verdict_changes_only_its_own_entity_and_survives_a_restart():
    events = days(4, hosts=2)
    events["x"][[6 * DAY, 7 * DAY, 7 * DAY + 1]] = 400
    start = replay(config(by=["host"]), part(events, slice(6 * DAY + 500)), finish=False)
    (incident,) = start.incidents
    assert incident.status == "resolved"
    assert not start.monitor.mark(incident.id, "normal", by="me").changes
    monitor = Monitor.from_config(config(by=["host"]), start.monitor.save())
    assert [current_verdict(each) for each in monitor.incidents()] == ["normal"]
    assert [each.entity for each in monitor.process(part(events, slice(6 * DAY + 500, None))).incidents] == [
        {"host": "1"}
    ]


def test_a_burst_marked_normal_does_not_fire_on_its_way_up():
    calm = days(4)["ts"]
    bursts = [calm[day * DAY] + np.linspace(1, 200, size) for day, size in ((2, 300), (3, 320))]
    events = {"ts": np.sort(np.concatenate([calm, *bursts, calm[-500] + np.linspace(1, 200, 3000)]))}
    start = replay(config(fields=["count()"], window="5m"), part(events, slice(2 * DAY + 400)), finish=False)
    start.monitor.mark(start.incidents[0].id, "normal")
    assert [each.evidence.fields[0].observed > 3000 for each in go_on(start, events, 2 * DAY + 400).incidents] == [True]


def test_wrong_verdicts_are_refused():
    events = days(2)
    events["x"][-1] = 900
    outcome = replay(config(), events)
    with pytest.raises(UnknownIncidentError, match="no incident 'abc'"):
        outcome.monitor.mark("abc", "normal")
    with pytest.raises(VerdictError, match="no verdict to undo"):
        outcome.monitor.undo(outcome.incidents[0].id)
    with pytest.raises(VerdictError, match="'normal' or 'real'"):
        outcome.monitor.mark(outcome.incidents[0].id, "fine")


def shoppers(count, per_day=20_000, cards=2000):
    random, size = np.random.default_rng(1), count * per_day
    card = random.integers(0, cards, size)
    return series(random.lognormal(3, 0.2, cards)[card] * random.lognormal(0, 0.2, size), 86_400 / per_day, card=card)


def test_a_new_price_is_offered_as_one_candidate():
    events = shoppers(8)
    events["x"][60_000::500] = 499.0
    start = replay(config(by=["card"]), part(events, slice(140_000)), finish=False)
    (candidate,) = [each for each in start.monitor.firing() if each.entity == {"pattern": "x 499"}]
    assert len(start.incidents) < 50 < candidate.anomalies
    assert candidate.summary.startswith("x 499 keeps recurring")
    start.monitor.mark(candidate.id, "normal")
    events["x"][150_001] = 5000
    assert go_on(start, events, 140_000).anomalous.nonzero()[0].tolist() == [10_001]


def test_a_recurring_value_does_not_hide_an_anomaly_in_another_field():
    events = shoppers(8)
    events["x"][60_000::500] = 499.0
    events["y"] = np.random.default_rng(0).normal(100, 1, len(events["x"]))
    events["y"][150_000] = 1000
    outcome = replay(config(by=["card"], fields=["x", "y"], method="baseline"), events)
    assert {"pattern": "x 499"} in [each.entity for each in outcome.incidents]
    assert [list(each.entity) for each in outcome.incidents if each.position == 150_000] == [["card"]]


@pytest.mark.parametrize("factor", [3, 10])
def test_a_drift_of_everyone_is_one_notice_and_then_a_refreshed_model(factor):
    events = shoppers(9)
    events["x"][100_000:] *= factor
    events["x"][170_000] *= 20
    outcome = replay(one_watch(by=["card"]), events)
    paged = [each for each in outcome.incidents if not each.storm and 100_000 <= each.position < 170_000]
    assert 1 <= len(paged) <= 4
    assert outcome.monitor.status()[0].adopted == 1
    assert np.median(outcome.score[130_000:]) < 0.4
    assert outcome.anomalous[170_000]
    (told,) = [each for each in paged if current_verdict(each) == "adopted"]
    assert told.summary.endswith("unless you undo that")
    assert_same(outcome, replay(one_watch(by=["card"]), events, range(90_000, 140_000, 7001), restart=True))
    outcome.monitor.undo(told.id)
    assert np.median(outcome.monitor.process(part(events, slice(-100, None))).score) > 0.6


@pytest.mark.parametrize(("factor", "most_shared"), [(1.6, 1), (1.8, 1), (2.2, 2)])
def test_a_mild_drift_pages_seldom_and_leaves_the_calibration_as_it_was(factor, most_shared):
    events = shoppers(12)
    events["x"][100_000:] *= factor
    events["x"][230_000] *= 20
    outcome = replay(one_watch(by=["card"]), events)
    opened = {change.incident.id for change in outcome.changes if change.kind == "opened"}
    told = [each for each in outcome.incidents if not each.storm and each.id in opened and each.position < 230_000]
    shared = [each.position for each in told if "card" not in each.entity]
    assert 1 <= len(shared) <= most_shared
    assert min(shared) < 100_200  # until then, a few cards page on their own
    assert sum(each.position > min(shared) for each in told) <= 3
    adopted = [each for each in outcome.incidents if current_verdict(each) == "adopted"]
    assert all(each.entity != {"drift": "everyone"} for each in adopted)  # the watch as a whole is not relearned
    assert np.median(outcome.score[200_000:]) < 0.4  # each card by then has as many new payments as old ones
    assert outcome.anomalous[230_000]
    assert_same(outcome, replay(one_watch(by=["card"]), events, [95_000, 110_001, 123_000], restart=True))


def shops(count, factor):
    """Hourly sales of 30 shops, with a daily rhythm, times `factor` of the day. Day 15 is a month's last."""
    day = np.repeat(np.arange(count * 24) / 24, 30)
    usual = 200 - 100 * np.cos(2 * np.pi * day)
    values = usual * factor(day) + np.random.default_rng(3).normal(0, 5, len(day))
    return series(values, 120, shop=np.arange(len(day)) % 30)


@pytest.mark.parametrize(("first", "stop"), [(15, 16), (17, 18), (15, 16.5)])
def test_a_peak_of_everyone_is_not_adopted_if_it_lasts_a_day_or_the_calendar_explains_it(first, stop):
    events = shops(21, lambda day: 1 + ((first <= day) & (day < stop)))
    outcome = replay(config(by=["shop"], method="series"), events)
    assert outcome.anomalous[first * 720 : first * 720 + 720].mean() > 0.5
    assert outcome.monitor.status()[0].adopted == 0
    assert not outcome.anomalous[19 * 720 :].any()


def test_a_shift_of_everyone_keeps_their_seasons_and_can_be_undone():
    events = shops(23, lambda day: 1 + (day >= 17))
    events["x"][19 * 720] = 600  # usual at noon, but this is midnight
    start = replay(config(by=["shop"], method="series"), part(events, slice(21 * 720)), finish=False)
    assert start.monitor.status()[0].adopted == 1
    assert start.anomalous[19 * 720 :].nonzero()[0].tolist() == [0]
    adopted = [each for each in start.incidents if current_verdict(each) == "adopted"]
    (told,) = [each for each in adopted if "shop" not in each.entity and not each.storm]
    start.monitor.undo(told.id)
    assert go_on(start, events, 21 * 720).anomalous.mean() > 0.9


def test_a_large_attack_that_is_a_majority_only_at_first_is_no_drift():
    events = shoppers(5, 4000, 400)
    events["x"][14_000:14_300] *= 10
    events["x"][14_300::3] *= 10
    assert replay(one_watch(by=["card"]), events).monitor.status()[0].adopted == 0


def test_a_storm_marked_real_is_not_adopted():
    events = shoppers(7)
    events["x"][100_000:] *= 10
    start = replay(config(by=["card"]), part(events, slice(101_000)), finish=False)
    (storm,) = [each for each in start.monitor.firing() if not each.storm]
    start.monitor.mark(storm.id, "real")
    assert go_on(start, events, 101_000).anomalous[-5000:].mean() > 0.95


def test_a_storm_marked_normal_resolves_with_its_members():
    events = shoppers(6)
    events["x"][100_000:100_100] *= 50
    start = replay(config(by=["card"]), part(events, slice(100_100)), finish=False)
    (storm,) = [each for each in start.monitor.firing() if not each.storm]
    resolved = start.monitor.mark(storm.id, "normal").incidents
    assert {(each.status, current_verdict(each)) for each in resolved} == {("resolved", "normal")}
    assert not start.monitor.firing()


@pytest.mark.parametrize(
    "watch",
    [
        {"method": "markov", "categories": ["state"]},
        {"method": "markov", "categories": ["state"], "by": ["host"]},
        {"method": "subsequence", "fields": ["x"]},
        {"method": "embedding", "params": {"encoder": "convolution"}, "fields": ["x"]},
        {"method": "embedding", "params": {"encoder": "recurrent"}, "fields": ["x"]},
    ],
    ids=str,
)
def test_a_method_that_follows_the_order_of_events_still_sees_a_wrong_one_after_an_adoption(watch):
    rows = np.arange(16_000)
    is_new, pace = rows >= 8000, np.where((rows >= 15_000) & (rows < 15_024), 4, 1)
    x = np.where(is_new, 50 + 4 * np.sin(pace * rows / 8), np.sin(rows / 5))
    events = {
        "ts": 1.7e9 + 10.0 * rows,
        "host": np.zeros(len(rows)),
        "x": x + np.random.default_rng(0).normal(0, 0.1, len(rows)),
        "state": np.where(is_new, 10 + pace * rows % 7, rows % 5),
    }
    change, planted = replay({"time": "ts", "watches": {"w": watch | {"adopt_after": "12h"}}}, events).incidents
    assert current_verdict(change) == "adopted"
    assert 15_000 <= planted.position < 15_050
