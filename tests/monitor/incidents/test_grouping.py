"""Which incidents are one page, what that page says, and what a verdict on it does."""

import numpy as np
import pytest

from streamdetect import ConfigError, Monitor
from streamdetect.monitor import current_verdict, iso
from tests.streams import START, assert_same, part, replay

HOSTS, QUIET = 30, 100  # each host reports once a minute, and nothing happens in the first minutes
FIELDS = ("x", "y", "z")
BY_SERVICE = {"by": ["service"]}


def fleet(*faults, minutes=60):
    """Each fault is a minute after the quiet ones, a host, a field and its value."""
    row = np.arange((QUIET + minutes) * HOSTS)
    events = {"ts": START + 2.0 * row, "host": row % HOSTS, "service": np.where(row % HOSTS < 25, "shop", "mail")}
    events |= dict(zip(FIELDS, np.random.default_rng(0).uniform(90, 110, (3, len(row))), strict=True))
    for minute, host, field, value in faults:
        events[field][at(minute) + host] = value
    return events


def at(minute):
    return (QUIET + minute) * HOSTS


def config(group=BY_SERVICE, monitor=None, **own):
    common = {"by": ["host"], "method": "zscore", "statistic_threshold": 12}
    watches = {field: {"fields": [field], **common, **own.get(field, {})} for field in FIELDS}
    return {"time": "ts", "watches": watches, **({"group": group} if group else {}), **(monitor or {})}


def outage(hosts, delay=0, lasting=10):
    return [
        (delay * host + step, host, field, 900) for host in range(hosts) for step in range(lasting) for field in FIELDS
    ]


def pages(incidents):
    return [each for each in incidents if not each.parent]


def stopped_at(minute, settings, events):
    return replay(settings, part(events, slice(at(minute))), finish=False).monitor


@pytest.mark.parametrize("delay", [0, 3], ids=["at once", "rolling"])
def test_an_outage_is_one_page_that_grows_and_fires_while_any_member_does(delay):
    outcome = replay(config(), fleet(*outage(12, delay), minutes=80))
    (page,) = pages(outcome.incidents)
    members = [each for each in outcome.incidents if each.group == page.id]
    assert (len(members), page.members.count, page.members.watches) == (35, 36, dict.fromkeys(FIELDS, 12))
    assert page.summary.startswith("36 incidents in x, y, z, all with service shop; the worst is host")
    assert (page.status, page.ended) == ("resolved", max(each.ended for each in members))
    told = [change for change in outcome.changes if change.incident.id == page.id]
    assert [change.kind for change in told] == ["opened", *["updated"] * (len(told) - 2), "resolved"]
    assert len(told) <= 10
    assert told[-2].incident.members.count == 36
    assert outcome.changes[-1] == told[-1]
    assert {each.id: each for each in outcome.monitor.incidents()} == {each.id: each for each in outcome.incidents}


@pytest.mark.parametrize("group", [BY_SERVICE, None], ids=["by service", "entities in a storm"])
def test_pages_do_not_depend_on_batches_or_restarts(group):
    events = fleet(*outage(12, 2), *[(30, host, field, 2000) for host in range(12) for field in "yz"])
    settings = config(group, x={"storm": 3}, z={"fields": ["max(z)"], "window": "2m"})
    whole = replay(settings, events)
    assert any(each.group and bool(each.storm) == (group is None) for each in whole.incidents)
    cuts = [*range(at(0), at(2), 7), *range(at(2), at(60), 97)]
    assert_same(whole, replay(settings, events, cuts, restart=cuts[::4]))


def test_with_no_group_one_entity_is_one_page_and_never_turns_that_off():
    events = fleet((0, 1, "x", 900), (5, 1, "y", 900), (5, 2, "z", 900))
    first, second, other = replay(config(None), events).incidents
    assert (first.group, second.group, other.group) == (None, first.id, None)
    assert len(pages(replay(config("never"), events).incidents)) == 3


def test_other_values_and_later_incidents_page_by_themselves():
    events = fleet((0, 1, "x", 900), (0, 26, "x", 900), (3, 2, "x", 900), (9, 3, "x", 900))
    found = pages(replay(config(BY_SERVICE | {"within": "5m"}), events).incidents)
    assert [each.entity["host"] for each in found] == ["1", "26", "3"]


def test_hosts_that_fall_silent_are_grouped_by_a_field_that_only_their_events_had():
    events = fleet()
    events = part(events, (events["host"] >= 5) | (np.arange(len(events["ts"])) < at(10)))
    settings = {"time": "ts", "watches": {"w": {"fields": ["count()"], "by": ["host"], "window": "5m"}}}
    before = replay(settings, part(events, slice(at(0))), finish=False).monitor
    monitor = Monitor.from_config(settings | {"group": BY_SERVICE}, before.save())
    monitor.process(part(events, slice(at(0), None)))
    (page,) = pages(monitor.incidents())
    assert page.summary.startswith("5 incidents, all with count() too low, all with service shop")


@pytest.mark.parametrize(
    "settings",
    [
        config(y={"severity": "critical"}),
        config(monitor={"destinations": [{"webhook": "http://localhost/y", "match": {"watch": "y"}}]}),
    ],
    ids=["more severe", "routed elsewhere"],
)
def test_members_that_the_leader_would_hide_are_one_page_of_their_own(settings):
    events = fleet((0, 1, "x", 900), (1, 2, "y", 900), (2, 3, "y", 900), (3, 4, "z", 900))
    assert [each.watch for each in pages(replay(settings, events).incidents)] == ["x", "y"]
    together = fleet((0, 1, "x", 900), (0, 1, "y", 900))
    assert [each.watch for each in pages(replay(settings, together).incidents)] == ["y"]


def test_a_trickle_is_no_endless_page_and_hides_nothing_worse():
    trickle = [(10 * number, number, "x", 200) for number in range(20)]
    found = pages(replay(config(), fleet(*trickle, minutes=200)).incidents)
    assert [each.members.count for each in found] == [12, 8]
    found = pages(replay(config(), fleet(*trickle[:4], (35, 9, "y", 1e6))).incidents)
    assert [each.watch for each in found] == ["x", "y"]


@pytest.mark.parametrize("settings", [config(), config("never", x={"storm": 4})], ids=["group", "storm"])
def test_the_worst_member_and_the_last_anomaly_stay_current(settings):
    events = fleet(*[(0, host, "x", 3260 - host) for host in range(6)], (5, 3, "x", 800_000), (9, 4, "x", 700))
    outcome = replay(settings, part(events, slice(at(12))), finish=False)
    (page,) = pages(outcome.monitor.firing())
    sent = [change.incident for change in outcome.changes if change.incident.id == page.id][-1]
    for each in (page, sent):
        assert "the worst is host 3: x was 800,000" in each.summary
    assert (page.last.time, page.last.values) == (iso(events["ts"][at(9) + 4]), {"host": "4", "x": 700})


def test_the_peak_and_the_last_anomaly_keep_their_own_times():
    events = fleet((0, 1, "x", 500), (3, 1, "x", 9000), (7, 1, "x", 600))
    (incident,) = replay(config(), events).incidents
    for point, minute, value in ((incident.peak, 3, 9000), (incident.last, 7, 600)):
        row = at(minute) + 1
        assert (point.time, point.position, point.values["x"]) == (iso(events["ts"][row]), row, value)
    assert (incident.peak.score, incident.members) == (incident.score, None)


@pytest.mark.parametrize(
    "settings",
    [config(), config("never", x={"storm": 4}), config(None, x={"storm": 4})],
    ids=["group", "storm", "both"],
)
def test_a_verdict_on_a_page_leaves_a_members_own(settings):
    events = fleet(*[fault for fault in outage(6, lasting=20) if settings.get("group") != "never" or fault[2] == "x"])
    monitor = stopped_at(5, settings, events)
    (page,) = pages(monitor.firing())
    fraud = [each for each in monitor.firing() if each.entity == {"host": "3"}][-1]
    monitor.mark(fraud.id, "real")
    monitor.mark(page.id, "real")
    told = monitor.mark(page.id, "normal").incidents
    assert monitor.incident(page.id) in told
    assert monitor.incident(page.id).status == "firing"
    assert [each.id for each in monitor.incidents() if current_verdict(each) != "normal"] == [fraud.id]
    flags = monitor.process(part(events, slice(at(5), at(6)))).flags
    assert [(name, row) for name in flags for row in np.flatnonzero(flags[name])] == [(fraud.watch, 3)]
    monitor.undo(page.id)
    assert [each.id for each in monitor.incidents() if current_verdict(each)] == [fraud.id]
    assert monitor.process(part(events, slice(at(6), at(7)))).anomalous.sum() == 6


def test_a_page_whose_leader_has_recovered_takes_a_verdict():
    monitor = stopped_at(20, config(), fleet((0, 1, "x", 900), (10, 2, "y", 900)))
    (page,) = pages(monitor.firing())
    assert (page.members.firing, page.members.first.ended) == (1, page.opened)
    changes = monitor.mark(page.id, "normal").changes
    assert [(each.kind, each.incident.watch) for each in changes] == [("resolved", "y"), ("resolved", "x")]
    assert (changes[-1].incident.resolution, monitor.firing()) == ("marked_normal", [])


@pytest.mark.parametrize("is_removed", [False, True])
def test_a_page_outlives_its_leaders_watch_and_resolves_under_its_id(is_removed):
    events, edited = fleet((0, 1, "x", 900), (1, 2, "y", 900)), config(x={"method": "mad"})
    if is_removed:
        del edited["watches"]["x"]
    monitor = Monitor.from_config(edited, stopped_at(5, config(), events).save())
    (page,) = pages(monitor.incidents())
    assert (page.watch, page.status, monitor.leftovers) == ("x", "firing", [])
    assert current_verdict(monitor.mark(page.id, "real").incidents[-1]) == "real"
    last = monitor.process(part(events, slice(at(5), None))).changes[-1]
    assert (last.kind, last.incident.id) == ("resolved", page.id)
    assert not any(monitor.state()["grouping"][name] for name in ("parents", "joinable"))


@pytest.mark.parametrize("group", ["always", {"by": ["a", "a"]}, {"within": "soon"}, {"for": "5m"}])
def test_a_wrong_group_is_refused(group):
    with pytest.raises(ConfigError, match="group"):
        Monitor.from_config(config(group))
