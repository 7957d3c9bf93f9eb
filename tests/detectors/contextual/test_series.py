"""`series` finds what only time or order shows, and keeps quiet about rhythms."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from scipy.signal import lfilter

from streamdetect import ConfigError
from streamdetect.detectors.contextual.series import Series, SeriesParameters
from streamdetect.detectors.contract import Layout, Observations
from streamdetect.detectors.scorer import Scorer
from tests.streams import DAY, HOUR, START, assert_same, interleaved, one_watch, replay, series

EVERY, MONDAY = 300.0, START - 2 * DAY
PER_HOUR, PER_DAY = int(HOUR / EVERY), int(DAY / EVERY)


def config(budget="1/10w", **watch):
    return one_watch(**{"method": "series", "budget": budget} | watch)


def noise(days, seed=0):
    return np.random.default_rng(seed).normal(size=int(days * PER_DAY))


def daily(days, seed=0):
    """Lowest at midnight, highest at noon."""
    return 100 - 50 * np.cos(2 * np.pi * np.arange(days * PER_DAY) / PER_DAY) + 3 * noise(days, seed)


def at(day, hour=0.0):
    return int(day * PER_DAY + hour * PER_HOUR)


def watched(values, **watch):
    """From a Monday on."""
    events = series(values, EVERY, host=np.zeros(len(values), int))
    return replay(config(**watch), events | {"ts": events["ts"] - START + MONDAY})


def opened(outcome, since=0):
    return [incident.position for incident in outcome.incidents if incident.position >= since]


def only_series_sees(values, clean, **watch):
    assert not watched(values, method="baseline").anomalous[values != clean].any()
    assert not opened(watched(clean, **watch), at(2))
    (incident,) = [each for each in watched(values, **watch).incidents if each.position >= at(2)]
    return incident


def test_a_daytime_value_at_night():
    values = daily(16)
    values[at(15, 1) : at(15, 4)] = 140 + 3 * noise(1 / 8, 1)
    incident = only_series_sees(values, daily(16))
    assert incident.position == at(15, 1)
    assert 3 * PER_HOUR <= incident.anomalies <= 3 * PER_HOUR + 1
    assert "high for the time of" in incident.summary
    assert incident.evidence.fields[0].expected == pytest.approx(daily(1)[at(0, 2)], abs=20)


def test_a_weekday_value_on_a_weekend():
    clean = daily(35) * np.where(np.arange(at(35)) // PER_DAY % 7 >= 5, 0.6, 1)
    values = clean.copy()
    values[at(33, 10) : at(33, 14)] /= 0.6
    assert opened(watched(values), at(8)) == [at(33, 10)]
    assert not opened(watched(clean), at(8))
    assert not opened(watched(values, method="baseline"), at(7))


def smooth(days):
    return 100 + np.convolve(noise(days + 1), np.ones(40), "valid")[: at(days)]


def test_the_same_values_in_a_rougher_order():
    values = smooth(10)
    values[at(9) : at(9, 6)] = np.random.default_rng(1).choice(values[: at(9)], 6 * PER_HOUR)
    assert at(9) <= only_series_sees(values, smooth(10), budget="1/week").position < at(9, 1)


def test_a_sensor_stuck_at_a_usual_value():
    values = 100 + noise(10)
    values[at(9) : at(9, 8)] = 100.2
    incident = only_series_sees(values, 100 + noise(10))
    assert at(9) < incident.position < at(9, 3)
    assert "x has become unusually steady" in incident.summary


def test_a_shift_too_small_for_any_one_value():
    values = 100 + noise(10)
    values[at(9) : at(9, 8)] = 101.8 + 0.8 * noise(1 / 3, 1)
    assert not opened(watched(100 + noise(10)), at(2))
    (incident,) = [each for each in watched(values).incidents if each.position >= at(2)]
    assert at(9) < incident.position < at(9, 3)
    assert "has lately been about 10" in incident.summary


@pytest.mark.parametrize(("last", "found"), [(9.99, []), (10.0, []), (3000.0, [1000])])
def test_a_fixed_price(last, found):
    outcome = watched(np.r_[np.full(1000, 9.99), last])
    assert np.isfinite(outcome.score[100:]).all()
    assert opened(outcome) == found


def test_zero_against_zero_never_alerts():
    values = np.zeros(2000)
    values[1000] = 500
    outcome = watched(values)
    assert outcome.anomalous.nonzero()[0].tolist() == [1000]
    assert outcome.score[1001:].max() < 1


@pytest.mark.parametrize(("times", "plus"), [(100, 0), (1e-30, 0), (1e40, 0), (1, 1e9)])
def test_units_do_not_matter(times, plus):
    values = daily(10)
    values[at(9, 1)] = 140
    plain, changed = watched(values), watched(values * times + plus)
    assert opened(changed, at(2)) == opened(plain, at(2)) == [at(9, 1)]
    assert changed.score[at(9, 1)] == pytest.approx(plain.score[at(9, 1)], rel=0.1)


def test_slow_growth_and_rhythms_stay_within_the_budget():
    days = np.arange(at(84)) / PER_DAY
    values = daily(84) * np.where(days % 7 >= 5, 0.7, 1) * 1.005**days
    assert len(opened(watched(values, budget="1/week"), at(7))) <= 11


def test_the_first_weeks_of_heavy_tailed_noise_stay_within_the_budget():
    streams = [10 + np.random.default_rng(seed).standard_t(3, at(28)) for seed in range(8)]
    assert sum(len(watched(values, budget="1/week").incidents) for values in streams) <= 1.3 * 4 * len(streams)


@pytest.mark.parametrize(("start", "hours"), [(9, 8), (3, 0.25)], ids=["office hours", "a nightly job"])
def test_a_schedule_far_beyond_the_noise_is_learned(start, hours):
    hour = np.arange(at(21)) % PER_DAY / PER_HOUR
    values = 20 + noise(21) + 200 * ((hour >= start) & (hour < start + hours))
    assert not opened(watched(values), at(3))
    values[at(20, 22)] += 200
    assert opened(watched(values), at(3)) == [at(20, 22)]


def test_a_spike_that_repeats_by_chance_does_not_hide_later_ones():
    values = 100 + noise(5)
    values[[at(0, 15), at(0, 20), at(1, 15), at(3, 4)]] += 40
    assert opened(watched(values), at(2)) == [at(3, 4)]


def test_a_lone_spike_pages_sooner_the_lighter_the_usual_tail():
    light, heavy = noise(20), np.random.default_rng(0).standard_t(3, at(20)) / 3**0.5
    light[at(19)] = heavy[at(19)] = 7.5
    assert opened(watched(100 + light)) == [at(19)]
    assert at(19) not in opened(watched(100 + heavy))


def test_the_falls_of_a_sawtooth_are_ordinary():
    heap = np.random.default_rng(0).uniform(0.5, 1.5, at(28)).cumsum() % 47
    assert len(opened(watched(500 + 5 * heap, budget="1/week"), at(2))) <= 4


@pytest.mark.parametrize("together", ["fields", "entities"])
@pytest.mark.parametrize("spiky", ["lognormal", "spikes"])
def test_spiky_metrics_do_not_hide_the_fault_of_a_calm_one(together, spiky):
    random, size = np.random.default_rng(0), at(30)
    calm, others = 100 + noise(30), random.lognormal(0, 2, (4, size))
    if spiky == "spikes":
        others = random.normal(size=(4, size)) + (random.random((4, size)) < 0.04) * random.lognormal(4, 1, (4, size))
    calm[at(29) : at(29, 1)] += 20
    if together == "fields":
        events = series(calm, EVERY) | dict(zip("abcd", others, strict=True))
        anomalous = replay(config("1/week", fields=["x", *"abcd"]), events).anomalous
    else:
        events = {"ts": series(calm, EVERY)["ts"].repeat(5), "host": np.tile(range(5), size)}
        events["x"] = np.vstack([calm, others]).T.ravel()
        anomalous = replay(config("1/week", by=["host"]), events).anomalous[::5]
    assert anomalous[at(29) : at(29, 1)].all()
    assert anomalous[at(10) : at(29)].mean() < 0.003


def test_long_tails_among_light_ones_stay_within_the_budget():
    random, size = np.random.default_rng(0), 35 * 1440
    values = 50 + np.c_[random.standard_t(3, (size, 2)), random.normal(size=(size, 4))]
    events = {"ts": START + 60.0 * np.arange(size).repeat(6), "host": np.tile(range(6), size), "x": values.ravel()}
    assert len(opened(replay(config("1/week", by=["host"]), events))) <= 6


def test_a_gross_value_stands_out_past_a_heap_of_common_ones():
    random = np.random.default_rng(0)
    values = random.choice([5, 10, 20, 50.0, 450], 40_000, p=[0.5, 0.3, 0.187, 0.01, 0.003])
    assert replay(config("1/day"), series(values, 2.0)).anomalous[5000:][values[5000:] == 450].mean() > 0.9


def test_adopting_one_fields_change_leaves_the_others_as_they_were():
    moved = 100 + noise(14) + 30 * (np.arange(at(14)) >= at(8))
    errors = np.random.default_rng(1).choice([0.0, 0.01], at(14), p=[0.99, 0.01])
    outcome = replay(config("1/week", fields=["x", "errors"]), series(moved, EVERY) | {"errors": errors})
    assert opened(outcome, at(7)) == [at(8)]


def test_a_spike_stands_out_however_many_came_before():
    values, spikes = 100 + noise(5), np.random.default_rng(0).choice(at(5), 25, replace=False)
    values[spikes] += np.linspace(20, 60, 25)
    score = watched(values).score
    assert score[spikes[spikes > at(2)]].min() > np.quantile(np.delete(score, spikes)[at(1) :], 0.98)


def test_a_constant_that_comes_alive_is_adopted_once():
    outcome = watched(np.r_[np.zeros(at(7)), 300 * daily(6)])
    assert opened(outcome) == [at(7)]
    assert not outcome.anomalous[at(8, 6) :].any()


def test_bursts_that_were_there_from_the_start_are_normal():
    random = np.random.default_rng(0)
    values = np.repeat(random.random(at(20) // 4) < 0.05, 4) * random.uniform(500, 1000, at(20))
    values[:100] = 0
    assert len(opened(watched(values, budget="1/week"), at(6))) <= 2


@pytest.mark.parametrize("first_day", ["2024-03-01", "2024-09-27"])
def test_a_change_of_the_clocks_opens_nothing(first_day):
    zone = ZoneInfo("Europe/Berlin")
    times = datetime.fromisoformat(first_day).replace(tzinfo=zone).timestamp() + EVERY * np.arange(at(36))
    hour = np.array([datetime.fromtimestamp(time, zone).hour for time in times])
    events = {"ts": times, "x": 20 + noise(36) + 30 * ((hour >= 9) & (hour < 17))}
    local, utc = (replay(config(monitor={"timezone": name}), events) for name in (zone.key, "UTC"))
    assert not opened(local, at(3))
    assert opened(utc, at(29))


@pytest.mark.parametrize("size", [20, 40, 1000])
@pytest.mark.parametrize("by", [[], ["host"]])
def test_an_attack_is_one_incident_and_scores_as_high_a_week_later(size, by):
    values = daily(24)
    for day in (15, 22):
        values[at(day, 2) : at(day, 8)] += size
    first, second = [each for each in watched(values, by=by).incidents if each.position >= at(2)]
    assert min(first.anomalies, second.anomalies) > 5 * PER_HOUR
    assert second.score > 0.8 * first.score


@pytest.mark.parametrize(("times", "plus"), [(1, 400), (5, 0)])
def test_a_new_level_keeps_its_seasons(times, plus):
    values = daily(19)
    values[at(15) :] = values[at(15) :] * times + plus
    outcome = replay(config(), series(values, EVERY), finish=False)
    assert opened(outcome, at(2)) == [at(15)]
    assert outcome.monitor.status()[0].adopted == 1

    detector = Series(Layout(1, local_time=lambda time: time), SeriesParameters())
    values[at(16, 1)] = 140 * times + plus
    scorer, rows = Scorer(detector), Observations.of(values[:, None])._replace(time=series(values, EVERY)["ts"])
    scorer.score(rows.take(slice(at(16))))
    detector.adopt(rows.take(slice(at(15), at(16), 3)))
    assert np.flatnonzero(scorer.score(rows.take(slice(at(16), None))).score > 4.5).tolist() == [at(0, 1)]


@pytest.mark.parametrize(("times", "plus", "growing"), [(1, 400, False), (3, 0, True)])
@pytest.mark.parametrize("hours", [0.5, 3])
def test_a_sample_of_part_of_a_day_keeps_the_seasons(times, plus, growing, hours):
    values = daily(18)
    values[at(15) :] = values[at(15) :] * times + plus
    detector = Series(Layout(1, growing=(growing,), local_time=lambda time: time), SeriesParameters())
    scorer, rows = Scorer(detector), Observations.of(values[:, None])._replace(time=series(values, EVERY)["ts"])
    scorer.score(rows.take(slice(at(16))))
    detector.adopt(rows.take(slice(at(16) - int(hours * PER_HOUR), at(16))))
    assert scorer.score(rows.take(slice(at(16), None))).score.max() < 4.5


def test_seasons_and_adoption_are_the_same_however_the_stream_is_cut():
    values = daily(12)
    values[at(9) :] += 400
    events = series(values, EVERY)
    assert_same(replay(config(), events), replay(config(), events, range(50, at(12), 211), restart=True))


@pytest.mark.parametrize(("direction", "found"), [("up", [at(9, 1)]), ("down", [at(8, 12)])])
def test_direction(direction, found):
    values = daily(10)
    values[at(9, 1) : at(9, 2)], values[at(8, 12) : at(8, 13)] = 140, 60
    assert opened(watched(values, direction=direction), at(2)) == found


def test_without_seasons_the_clock_is_ignored():
    values = daily(10)
    plain, seasonal = watched(values, params={"seasons": False}), watched(values)
    shuffled = replay(config(params={"seasons": False}), series(values, 2 * EVERY))
    np.testing.assert_allclose(plain.score[at(1) :], shuffled.score[at(1) :], atol=0.3)
    assert 2 * plain.monitor.status()[0].bytes_per_entity < seasonal.monitor.status()[0].bytes_per_entity


def traffic(days, seed=0):
    """Office hours, quiet weekends, and noise in proportion."""
    day = np.arange(at(days)) / PER_DAY
    busy = np.where(day % 7 < 5, 1, 0.1) * np.exp(-(((day % 1 - 0.55) / 0.15) ** 2))
    return (40 + 300 * busy) * np.exp(0.06 * noise(days, seed))


def ended(incident):
    return (datetime.fromisoformat(incident.ended).timestamp() - MONDAY) / EVERY


@pytest.mark.parametrize("seed", range(3))
def test_an_outage_fires_to_its_end_and_its_recovery_is_no_anomaly(seed):
    values = traffic(25, seed)
    values[at(23, 11) : at(23, 15)] *= 0.4
    (incident,) = [each for each in watched(values).incidents if each.position >= at(23)]
    assert incident.position <= at(23, 11) + 2
    assert at(23, 14.75) <= ended(incident) < at(23, 15)


def test_outages_at_other_hours_do_not_hide_the_next():
    values, starts = traffic(26), [at(21, 10), at(22, 14), at(23, 11), at(24, 15), at(25, 12)]
    for start in starts:
        values[start : start + 6] *= 0.1
    assert opened(watched(values, budget="1/week"), at(21)) == starts


def test_a_dead_weekday_is_found_though_weekends_are_as_quiet():
    values = traffic(24)
    values[at(23) : at(24)] = values[at(19) : at(20)]
    assert at(23, 6) < opened(watched(values), at(14))[0] < at(23, 11)


@pytest.mark.parametrize("minutes", [5, 60])
def test_a_job_that_starts_later_is_normal_from_its_third_night(minutes):
    values = 100 + noise(24)
    for day, size in enumerate(np.random.default_rng(0).uniform(280, 320, 14), 10):
        values[at(day, 2) + 1 : at(day, 2) + 1 + minutes // 5] += size
    assert opened(watched(values), at(2)) == [at(10, 2) + 1, at(11, 2) + 1]


def test_a_weekly_job_is_normal_from_its_third_week():
    values = 100 + noise(42)
    for day in range(2, 42, 7):
        values[at(day, 2) : at(day, 3)] += 300
    assert opened(watched(values), at(2)) == [at(2, 2), at(9, 2)]


def test_lone_spikes_in_most_half_hours_never_pass_for_jobs():
    random, size = np.random.default_rng(0), 120_000
    values, spikes = random.normal(100, 1, size), random.random(size) < 0.003
    values[spikes] += 100
    assert replay(config("1/day"), series(values, 4.0)).anomalous[spikes][size // 1000 :].mean() > 0.95


@pytest.mark.parametrize(("latest_start", "lengths"), [(45, (20, 21)), (1, (30, 120))])
def test_a_job_need_not_keep_to_the_minute(latest_start, lengths):
    random, values = np.random.default_rng(0), 20 + noise(40)
    for day in range(40):
        start = 2 + random.integers(latest_start) / 60
        values[at(day, start) : at(day, start + random.integers(*lengths) / 60)] += 60
    values[at(39, 14)] += 60
    *false, last = opened(watched(values, budget="1/week"), at(7))
    assert last == at(39, 14)
    assert len(false) <= 2  # of the four that the budget allows


def test_a_job_that_does_not_end():
    values = 20 + noise(15)
    for day in range(15):
        values[at(day, 2) : at(day, 3 if day < 14 else 12)] += 200
    (position,) = opened(watched(values), at(3))
    assert at(14, 3) < position <= at(14, 4)


def by_the_minute(values):
    events = series(values, 60.0)
    return replay(config("1/week"), events | {"ts": events["ts"] - START + MONDAY})


def with_a_job(days, seed):
    """By the minute, with an hour's job each night whose size varies by a tenth."""
    random, minute = np.random.default_rng(seed), np.arange(days * 1440)
    job = (minute % 1440 // 60 == 2) * random.normal(150, 15, days).repeat(1440)
    return 100 + 15 * np.sin(2 * np.pi * minute / 1440) + job + random.normal(0, 2, len(minute))


def test_a_job_whose_size_varies_from_night_to_night_stays_within_the_budget():
    assert sum(len(opened(by_the_minute(with_a_job(30, seed)), 2 * 1440)) for seed in range(3)) <= 3


def test_a_brief_job_that_is_small_beside_the_metrics_wander_is_normal_from_its_third_day():
    random, minute = np.random.default_rng(0), np.arange(20 * 1440)
    values = 100 + lfilter([0.3], [1, -0.995], random.normal(size=len(minute))) + 5 * (minute % 1440 == 615)
    values[[18 * 1440 + 900, 19 * 1440 + 615]] += [5, 10]
    assert opened(by_the_minute(values), 3 * 1440) == [18 * 1440 + 900, 19 * 1440 + 615]


def delayed_job(every, seconds, size, seed):
    """Four weeks, with a job that starts between 03:05 and 03:50."""
    random, time = np.random.default_rng(seed), np.arange(0, 28 * DAY, every)
    day = (time // DAY).astype(int)
    since_start = time % DAY - random.uniform(3 * HOUR + 300, 3 * HOUR + 3000, 28)[day]
    job = size * random.normal(1, 0.05, 28)[day] * ((since_start >= 0) & (since_start < seconds))
    return time, 200 + random.normal(size=len(time)) + job


@pytest.mark.parametrize("seed", [10, 11])
@pytest.mark.parametrize(("every", "seconds", "size"), [(300, 300, 30), (60, 180, 30), (60, 60, 12), (15, 120, 100)])
def test_a_brief_job_with_a_random_delay_is_learned(every, seconds, size, seed):
    _, values = delayed_job(every, seconds, size, seed)
    assert len(opened(replay(one_watch(), series(values, every)), 7 * DAY / every)) <= 3  # the budget


@pytest.mark.parametrize(("change", "minutes"), [(-30, 3), (90, 3), (30, 25)])
def test_a_fault_near_a_brief_job_pages_if_it_is_opposite_larger_or_longer(change, minutes):
    time, values = delayed_job(60, 180, 30, seed=10)
    fault = (time >= 26 * DAY + 4.5 * HOUR) & (time < 26 * DAY + 4.5 * HOUR + 60 * minutes)
    assert replay(one_watch(), series(values + change * fault)).anomalous[fault].any()


def test_a_spike_at_about_the_same_time_pages_on_three_days_before_it_is_a_job():
    values = np.random.default_rng(0).normal(200, 1, 14 * 1440)
    spikes = [10 * 1440 + 610, 11 * 1440 + 650, 12 * 1440 + 620, 13 * 1440 + 640]
    values[spikes] += 50
    assert opened(replay(one_watch(), series(values)), 1440) == spikes[:3]


def test_a_job_that_dwarfs_a_metrics_frequent_spikes_is_learned():
    random, minute = np.random.default_rng(0), np.arange(16 * 1440)
    spikes = (random.random(len(minute)) < 0.01) * random.uniform(10, 20, len(minute))
    job = 500 * (minute % 1440 // 60 == 21) * (minute > 8 * 1440)
    outcome = by_the_minute(random.normal(100, 1, len(minute)) + spikes + job)
    assert outcome.anomalous[job > 0].reshape(-1, 60).any(axis=1).tolist() == [True] * 2 + [False] * 6


@pytest.mark.parametrize("times", [0.3, 3])
def test_an_hourly_job_that_changes_with_its_metric_is_one_incident(times):
    random, second = np.random.default_rng(0), np.arange(0, 20 * 86_400, 15)
    job = (second % 3600 < 600) * random.normal(100, 10, 20 * 24)[second // 3600]
    values = (random.normal(100, 3, len(second)) + job) * np.where(second < 16.9 * 86_400, 1, times)
    incidents = replay(config("1/week"), series(values, 15.0)).incidents
    assert [each.resolution for each in incidents if each.position > 3 * 5760] == ["adopted"]


def test_a_large_job_does_not_move_the_level_of_the_other_hours():
    random, minute = np.random.default_rng(0), np.arange(30 * 1440)
    job = (minute % 1440 // 60 == 21) * (minute > 8 * 1440) * random.normal(400, 40, 30).repeat(1440)
    incidents = by_the_minute(random.normal(100, 0.05, len(minute)) + job).incidents
    assert {each.position % 1440 // 60 for each in incidents} == {21}


def test_an_adoption_keeps_a_weekly_job_that_is_still_being_learned():
    values = 100 + noise(36)
    for day in range(2, 36, 7):
        values[at(day, 2) : at(day, 3)] += 300
    values[at(11, 12) :] += 50
    assert opened(watched(values), at(3)) == [at(9, 2), at(11, 12)]


def test_an_adoption_on_a_weekend_keeps_the_weekdays_shape():
    day = np.arange(at(26)) / PER_DAY
    values = 30 + 170 * ((day % 7 < 5) & (abs(day % 1 - 0.54) < 0.17)) + 2 * noise(26)
    values[at(19) :] += 150
    assert opened(watched(values), at(15)) == [at(19)]


def test_a_job_on_a_smooth_gauge_is_no_sudden_rise():
    random, minute = np.random.default_rng(0), np.arange(30 * 1440)
    values = 100 + lfilter([0.3], [1, -0.995], random.normal(size=len(minute)))
    values += (minute % 1440 // 60 == 21) * random.normal(400, 40, 30).repeat(1440)
    assert len(opened(by_the_minute(values), 3 * 1440)) <= 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["a job", "noisy hours", "the same trouble yesterday"])
def test_a_lasting_change_is_adopted_though_it_cannot_be_seen_at_some_hours(kind, seed):
    values, start, size = with_a_job(22, seed), 14 * 1440 + 700, 60
    if kind == "noisy hours":
        hour = np.arange(len(values)) % 1440 // 60
        values, size = np.random.default_rng(seed).normal(50, np.where((hour > 8) & (hour < 17), 10, 1)), 15
    elif kind == "the same trouble yesterday":
        values[start - 1320 : start - 1080] += size
    values[start:] += size
    first, *later = [each for each in by_the_minute(values).incidents if each.position >= start]
    assert first.resolution == "adopted"
    assert len(later) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_a_gauge_that_recovers_slowly_is_not_adopted(seed):
    values, start = 50 + lfilter([0.06], [1, -0.998], np.random.default_rng(seed).normal(size=17 * 1440)), 14 * 1440
    values[start:] += 30 * np.exp(-np.arange(3 * 1440) / 120)
    assert [each.resolution for each in by_the_minute(values).incidents if each.position >= start] == ["recovered"]


def test_the_notice_of_an_adoption_names_the_field_that_changed():
    values = {"loud": 100 + noise(19, 1), "quiet": 100 + noise(19)}
    values["quiet"][at(15) :] += 2
    events = series(values["loud"], EVERY) | values
    (notice,) = replay(config(fields=list(values), min_change=50), events).incidents
    assert notice.resolution == "adopted"
    assert notice.summary.startswith("quiet has lately been about 10")


def test_a_spike_in_a_metric_without_seasons_is_not_blamed_on_the_time():
    values = 100 + noise(20)
    values[[at(0, 1), at(19, 15)]] += [300, 200]
    (incident,) = [each for each in watched(values).incidents if each.position >= at(2)]
    assert "time of the week" not in incident.summary


def test_a_frequent_job_that_keeps_to_no_time_of_day_is_normal():
    minutes = np.arange(14 * 1440)
    values = 20 + np.random.default_rng(0).normal(size=len(minutes)) + 40 * (minutes % 95 < 5)
    values[-200] = 400
    *false, last = opened(replay(config("1/week"), series(values, 60.0)), 2 * 1440)
    assert last == len(values) - 200
    assert len(false) <= 2


def test_gross_values_are_not_normal_at_one_in_a_hundred():
    random = np.random.default_rng(1)
    values, is_gross = random.normal(100, 5, 30_000), random.random(30_000) < 0.01
    values[is_gross] = random.normal(300, 20, is_gross.sum())
    assert replay(config("1/week"), series(values, 60.0)).anomalous[is_gross].mean() > 0.9


def test_a_worker_that_is_busy_or_idle_at_random_does_not_page_at_each_switch():
    random, size = np.random.default_rng(0), 42 * 1440
    values = 10 + random.normal(size=size) + 50 * (np.cumsum(random.random(size) < 1 / 120) % 2)
    assert len(opened(replay(config("1/week"), series(values, 60.0)), 21 * 1440)) < 25  # of 250 switches


def test_counts_that_are_near_zero_outside_office_hours():
    hours = np.arange(28 * 1440) / 60
    counts = np.random.default_rng(0).poisson(1 + 300 * ((hours // 24 % 7 < 5) & (abs(hours % 24 - 12.99) < 4)))
    events = {"ts": MONDAY + hours * HOUR, "x": counts.astype(float)}
    assert not opened(replay(config("1/week"), events), 7 * 1440)


def small_shop(days, is_closed, seed):
    """About six customers in each five minutes of its opening hours."""
    day = np.arange(at(days)) / PER_DAY
    return np.random.default_rng(seed).poisson(6 * (abs(day % 1 - 0.58) < 0.21) * ~is_closed(day.astype(int)))


@pytest.mark.parametrize("seed", range(3))
def test_a_small_shop_may_close_on_sundays(seed):
    assert not opened(watched(small_shop(22, lambda day: day % 7 == 6, seed)), at(2))


@pytest.mark.parametrize("seed", range(3))
def test_a_small_shops_dead_day_does_not_fire_through_the_next(seed):
    (incident,) = [
        each for each in watched(small_shop(13, lambda day: day == 9, seed)).incidents if each.position > at(2)
    ]
    assert at(9, 8) < incident.position < ended(incident) < at(10, 10)


def test_a_missing_nightly_backup():
    values = 20 + noise(15)
    for day in range(14):
        values[at(day, 2) : at(day, 3)] += 200
    assert opened(watched(values), at(3)) == [at(14, 2) + 2]  # once it is ten minutes late


@pytest.mark.parametrize("hour", [0, 2])  # at 0, the stream begins inside the job
def test_a_punctual_job_may_run_a_few_minutes_late(hour):
    values = 20 + noise(15)
    for day in range(15):
        values[at(day, hour) + (day > 12) : at(day, hour + 1) + (day > 12)] += 200
    assert not opened(watched(values), at(3))


def hourly(days, first_day, scale):
    """Office traffic by the hour, times `scale(dates)`."""
    hours = np.datetime64(first_day, "h") + np.arange(24 * days)
    dates, of_day = hours.astype("datetime64[D]"), hours.astype(int) % 24
    level = 50 + np.where(np.is_busday(dates), 400, 100) * np.exp(-(((of_day - 13) / 4) ** 2))
    noisy = level * scale(dates) * np.random.default_rng(0).lognormal(0, 0.04, len(hours))
    return {"ts": hours.astype(int) * HOUR, "x": noisy}


def days_paged(events, **monitor):
    return [each.opened[:10] for each in replay(config("1/4w", monitor=monitor), events).incidents]


def test_month_ends_are_normal_from_the_third_but_not_the_same_peak_on_another_day():
    def peaks(dates):
        is_last = (dates + 1).astype("datetime64[M]") != dates.astype("datetime64[M]")
        return np.where(is_last | (dates == np.datetime64("2024-06-12")), 2.5, 1)

    paged = days_paged(hourly(185, "2024-01-01", peaks))
    assert "2024-01-31" in paged
    assert "2024-06-12" in paged
    others = np.array([day for day in paged if "2024-03-02" < day != "2024-06-12"], "datetime64[D]")
    assert len(others) <= 1  # of the four that the budget allows
    assert (peaks(others) == 1).all()
    assert (peaks(others - 1) == 1).all()


@pytest.mark.parametrize("holidays", ["DE", "de-by", ["2024-05-01", "2024-05-09"]])
def test_holidays_may_be_as_quiet_as_sundays_but_not_dead(holidays):
    def off(dates):
        return np.select([dates == np.datetime64(day) for day in ("2024-05-01", "2024-05-09")], [sunday, -3], 1)

    sunday = (50 + 100 * (shape := np.exp(-(((np.arange(24 * 40) % 24 - 13) / 4) ** 2)))) / (50 + 400 * shape)
    events = hourly(40, "2024-04-02", off)
    assert "2024-05-01" in days_paged(events)
    assert [day for day in days_paged(events, holidays=holidays) if day > "2024-04-10"] == ["2024-05-09"]


@pytest.mark.parametrize("holidays", ["XX", "US-ZZ", "2024-13-01"])
def test_unknown_holidays_are_refused(holidays):
    with pytest.raises(ConfigError, match="not a known country, region or date"):
        days_paged({}, holidays=holidays)


def test_a_short_history_of_daily_values():
    values = np.random.default_rng(0).normal(700, 15, 28).round()
    values[24] = 60
    assert opened(replay(config("1/week"), series(values, DAY))) == [24]


def test_the_usual_range_stays_within_what_the_field_has_been():
    values = 100 - np.random.default_rng(0).poisson(0.6, at(6)) / 4
    values[-1] = 85
    field = watched(values).incidents[-1].evidence.fields[0]
    assert (field.observed, field.high) == (85, 100)
    assert 99 < field.low < 99.8


def test_an_entity_that_is_evicted_hands_its_tables_on_empty():
    hosts = np.repeat(np.arange(12), 400)
    values = 100.0 * (1 + hosts % 2 / 50) + noise(len(hosts) / PER_DAY + 1)[: len(hosts)]
    outcome = replay(config(by=["host"], max_entities=3), series(values, EVERY, host=hosts))
    assert not outcome.incidents
    assert len(outcome.monitor.watches["w"].model.scorer.detector.tracks) == 4


def beats(host, per_window, days, random=None):
    windows = np.arange(at(days))
    counts = random.poisson(per_window, len(windows)) if random else np.full(len(windows), per_window)
    times = START + EVERY * np.repeat(windows, counts)
    return {"ts": np.sort(times + np.linspace(10, 200, len(times)) * 7 % 200), "host": np.full(len(times), host)}


@pytest.mark.parametrize(
    ("per_window", "regular", "within"), [(1, True, 1), (30, True, 1), (60, False, 1), (6, False, 16)]
)
def test_a_host_that_stops_opens_an_incident_that_retires(per_window, regular, within):
    random = None if regular else np.random.default_rng(0)
    hosts = [beats(host, per_window, 3 if host == 2 else 6, random) for host in range(5)]
    once = {"ts": np.full(per_window, START + DAY + 20), "host": np.full(per_window, 9)}
    watch = config("1/week", fields=["count()"], window="5m", by=["host"])
    (incident,) = replay(watch, interleaved(*hosts, once), finish=False).incidents
    assert (incident.entity, incident.status) == ({"host": "2"}, "resolved")
    assert 0 < datetime.fromisoformat(incident.opened).timestamp() - START - 3 * DAY <= within * EVERY


def test_a_burst_at_night_fires_while_its_window_is_open():
    random = np.random.default_rng(0)
    times = START + EVERY * np.repeat(np.arange(at(5)), random.poisson(daily(5) - 40))
    burst = START + 4 * DAY + HOUR + np.linspace(0, 100, 90)
    events = {"ts": np.sort(np.r_[times + random.uniform(0, EVERY, len(times)), burst])}
    incident = replay(config("1/week", fields=["count()"], window="5m"), events).incidents[-1]
    assert 0 < datetime.fromisoformat(incident.opened).timestamp() - burst[0] <= 100


def sparse_cards(cards=3000, windows=40):
    random = np.random.default_rng(0)
    events = cards * windows // 4
    return {
        "ts": START + np.sort(random.uniform(0, windows * EVERY, events)),
        "host": random.integers(0, cards, events),
    }


def test_the_first_empty_windows_of_sparse_entities_open_nothing():
    assert not replay(config("1/week", fields=["count()"], window="5m", by=["host"]), sparse_cards()).incidents


def test_a_sparse_entitys_burst_peaks_in_its_largest_window():
    times = START + 2.5 * DAY + np.r_[np.linspace(1, EVERY - 1, 11), EVERY + np.linspace(1, EVERY - 1, 23)]
    events = interleaved(sparse_cards(50, at(3)), {"ts": times, "host": np.full(len(times), 50)})
    events = interleaved(events, {"ts": START + np.arange(0, 2 * DAY, 2 * HOUR), "host": np.full(24, 50)})
    (incident,) = replay(config("1/week", fields=["count()"], window="5m", by=["host"]), events).incidents
    assert incident.evidence.fields[0].observed == 23


def test_a_sparse_entity_that_turns_busy_is_judged_by_its_quiet_past():
    random, cards = np.random.default_rng(1), sparse_cards(50, at(3))
    burst = {"ts": START + 2.5 * DAY + np.sort(random.uniform(0, 6 * HOUR, 72 * 12)), "host": np.full(72 * 12, 7)}
    outcome = replay(config("1/week", fields=["count()"], window="5m", by=["host"]), interleaved(cards, burst))
    (incident,) = outcome.incidents
    assert incident.entity == {"host": "7"}
    assert datetime.fromisoformat(incident.ended).timestamp() > burst["ts"][-1] - EVERY


def test_a_first_weekend_without_the_weekdays_opening_hours_does_not_page():
    hour, day = np.arange(at(7)) % PER_DAY / PER_HOUR, np.arange(at(7)) // PER_DAY
    level = (30 + 170 * ((hour >= 9) & (hour < 17) & (day < 5)))[at(2) :]  # from a Wednesday
    outcomes = [replay(one_watch(), series(level * (1 + 0.03 * noise(5, seed)), EVERY)) for seed in range(20, 30)]
    assert sum(len(opened(outcome, at(3))) for outcome in outcomes) <= 3  # ten weekends' budget


def test_a_new_job_of_many_hours_pages_once_on_each_of_its_first_two_days():
    hour, day = np.arange(at(14)) % PER_DAY / PER_HOUR, np.arange(at(14)) // PER_DAY
    values = (30 + 170 * ((hour >= 9) & (hour < 17) & (day >= 8))) * (1 + 0.05 * noise(14))
    assert opened(replay(one_watch(), series(values, EVERY))) == [at(8, 9), at(9, 9)]
