"""Lists, counts, verdicts on many and mutes, checked against what the monitor holds."""

import html
import re
import time
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from streamdetect import Monitor
from streamdetect.config import Address
from streamdetect.monitor import Headline, moment
from streamdetect.web.incidents import IncidentService
from streamdetect.web.messages import Answer, ShardRequest, VerdictBatch
from streamdetect.web.routes import build_app
from streamdetect.web.server import bind, serving
from streamdetect.web.wording import lag
from tests.cli.calls import call
from tests.servers import HOST
from tests.service.payments import AMOUNT, Payments
from tests.web.calls import Site
from tests.web.reading import charts_in, table_after, text_of

OWN = {"Origin": "http://localhost"}


def busy_site():
    """Twenty thefts that are over, and a storm of thirty. Each is a group, since two watches see it."""
    site = Site([f"c{n}" for n in range(40, 61)], watches={"amount": AMOUNT, "again": AMOUNT})
    stream = Payments()
    stream.more(10_000)
    site.page.note(site.monitor.process(stream.more(100, {n: f"c{n}" for n in range(30)})).changes)
    return site


@pytest.fixture(scope="module")
def site():
    """For tests that change nothing."""
    return busy_site()


def ids_on(page):
    return re.findall(r'<a href="[./]*incidents/(\w{16})">\s*<span', page.text)


def test_headlines_and_look_ups_agree_with_the_incidents(site):
    incidents = site.monitor.incidents()
    assert site.monitor.look_up([each.id for each in incidents]) == incidents
    headlines = {each.id: each for each in site.monitor.headlines()}
    assert len(headlines) == len(incidents) > 100
    for each in map(Headline.of, incidents):
        found = headlines[each.id]
        assert (found.score, found.opened) == pytest.approx((each.score, each.opened), abs=1e-3, rel=0)
        assert replace(found, score=each.score, opened=each.opened, involved=tuple(found.involved)) == each


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("", lambda each: not each.parent),
        ("status=resolved&watch=again", lambda each: not each.parent and each.status == "resolved"),
        ("members=true&watch=again", lambda each: each.watch == "again"),
        ("search=C2", lambda each: each.entity.get("card", "").startswith("c2")),
        ("entity.card=c2", lambda each: each.entity == {"card": "c2"}),
        ("severity=critical", lambda _: False),
        ("until=2023-11-14T23:35", lambda each: not each.parent and each.opened < "2023-11-14T23:35"),
        ("since=2023-11-15T01:40%2B02:00", lambda each: not each.parent and (each.ended or "9") >= "2023-11-14T23:40"),
    ],
)
@pytest.mark.parametrize("sort", ["time", "score"])
def test_paging_gives_each_match_once_in_order(site, query, wanted, sort):
    def rank(each):
        return each.score if sort == "score" else (each.status == "firing", moment(each.opened, 0))

    expected = {each.id: each for each in site.monitor.incidents() if wanted(each)}
    found, link = [], f"/incidents?{query}&sort={sort}&limit=9"
    while link:
        page = site.client.get(link)
        found += ids_on(page)
        link = next((html.unescape(each) for each in re.findall(r'rel="next" href="\.(.*?)"', page.text)), None)
    assert sorted(found) == sorted(expected)
    assert [rank(expected[each]) for each in found] == sorted(map(rank, expected.values()), reverse=True)
    listed = site.client.get(f"/api/incidents?{query}&limit=1").json
    assert (listed["total"], listed["firing"]) == (
        len(found),
        sum(each.status == "firing" for each in expected.values()),
    )


def test_each_cell_of_the_timeline_leads_to_as_many_incidents_as_it_says(site):
    cells = re.findall(r'<a href="\.([^"]*)"><rect.*?: (\d+) firing', site.client.get("/timeline").text)
    assert len(cells) > 30
    for link, count in cells[::4]:
        assert site.client.get("/api" + html.unescape(link)).json["total"] == int(count)


def test_with_no_time_the_filters_count_events_as_the_rows_do():
    site = Site(time=None, watches={"amount": AMOUNT})
    assert "event 7,001" in site.client.get("/incidents").text
    assert ids_on(site.client.get("/incidents?since=7001&until=7002")) == [site.ids["c1"]]
    assert ids_on(site.client.get("/incidents?until=7001")) == []
    assert [site.client.get(f"/timeline?since={text}").status_code for text in ("1", "9" * 99, "6h")] == [200, 200, 400]


def test_marking_old_incidents_leaves_the_latest_first_and_frees_the_budget():
    site = busy_site()

    def spent():
        return sum(each["spent"] for each in site.client.get("/api/status").json["watches"])

    before = [each["id"] for each in site.client.get("/api/incidents").json["incidents"]]
    assert spent() == len(before)
    answer = site.client.post("/api/verdicts", json={"incidents": [*before[-10:], "0" * 16], "verdict": "real"}).json
    assert (len(answer["incidents"]), list(answer["refused"])) == (10, ["0" * 16])
    assert ids_on(site.client.get("/incidents?limit=5")) == before[:5]
    assert ids_on(site.client.get("/incidents?verdict=real")) == before[-10:]
    assert spent() == len(before) - 10


def test_a_double_tap_is_one_verdict_and_a_stale_form_is_refused():
    site = Site()

    def press(verdict, seen, by):
        form = {"verdict": verdict, "seen": seen, "by": by}
        return site.client.post(f"/incidents/{site.ids['c2']}", data=form, headers=OWN)

    assert [press("real", 0, "day").status_code for _ in range(2)] == [303, 303]
    stale = press("normal", 0, "night")
    assert (stale.status_code, "day marked it real after" in stale.text) == (409, True)
    assert [press("undone", 1, "day").status_code for _ in range(2)] == [303, 303]
    assert press("normal", 2, "night").status_code == 303
    assert press("undone", 1, "day").status_code == 409
    ticked = {"verdict": "real", "incident": [f"{each}:0" for each in site.ids.values()]}
    assert "1 changed, and 1 not" in site.client.post("/incidents", data=ticked, headers=OWN).text
    assert [each["kind"] for each in site.verdicts("c2")] == ["real", "undone", "normal"]
    assert [each["kind"] for each in site.verdicts("c1")] == ["real"]


def test_an_entitys_usual_range_holds_its_values_and_asking_changes_nothing():
    site = Site()
    saved = site.monitor.save()
    for card in ("c10", "c14"):
        page = site.client.get(f"/entity?entity.card={card}").text
        low, high = map(float, re.search(r"Normal now for amount</dt><dd><b>(\d+) to (\d+)<", page).groups())
        amounts = np.array([each["amount"] for each in Payments().more(10_000) if each["card"] == card])
        assert 0.85 < np.mean((low <= amounts) & (amounts <= high)) < 1
        assert "No incidents" in page
    assert ids_on(site.client.get("/entity?entity.card=c1")) == [site.ids["c1"]]
    assert "Normal now for count()" in site.client.get("/entity?entity.shop=s3").text
    assert "has not seen it" in site.client.get("/entity?entity.card=nobody").text
    assert site.monitor.save() == saved


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "say what to mute"),
        ({"watch": "amuont"}, "nearest is 'amount'"),
        ({"entity": {"crad": "c1"}}, "here are card; shop"),
        ({"entity": {"shop": "s1"}, "watch": "amount"}, "nothing would be muted"),
        ({"entity": {"card": "4242424242424242"}}, "card is sensitive"),
        ({"watch": "amount", "for": "soon"}, "not a duration"),
        ({"watch": "amount", "for": "31d"}, "from 1s to 30d"),
    ],
)
def test_a_mute_that_would_not_do_what_was_meant_is_refused(body, words):
    site = Site(events=0, sensitive={"card": "last4"})
    answer = site.client.post("/api/mutes", json={"for": "1h"} | body)
    assert (answer.status_code, words in answer.json["error"], site.monitor.mutes) == (400, True, {})
    assert "42424242" not in answer.text


def ruled_site(events, **settings):
    site = Site((), events=0, **settings)
    site.page.note(site.monitor.process([{"ts": 1.7e9 + n} | each for n, each in enumerate(events)]).changes)
    return site, site.client.get(f"/incidents/{site.client.get('/api/incidents').json['incidents'][0]['id']}").text


def link_to(words, page):
    return html.unescape(re.search(f'href="../([^"]*)">{words}', page)[1])


def test_a_new_values_page_has_the_usual_ones_and_the_limit_and_leads_to_its_entity_though_the_name_is_cut():
    events = [{"card": "c" * 300, "country": "DE", "amount": 20}] * 9
    events.append(events[0] | {"country": "BR", "amount": 900})
    site, page = ruled_site(events, watches={"new": {"by": ["card"], "rule": "first_seen(country) and amount > 500"}})
    assert table_after("Usual values of country", page) == [["DE", "9"], ["BR", "0"]]
    assert [(chart.title, chart.limit) for chart in charts_in(page)] == [("amount", 500)]
    assert len(charts_in(site.client.get("/" + link_to("More on", page)).text)[0].time) == len(events)


def test_a_groups_page_leads_to_what_its_members_share():
    events = [{"host": "h", "port": port, "sent": 9} for port in "abc"]
    watches = {"big": {"by": ["host", "port"], "rule": "sent > 5"}}
    site, page = ruled_site(events, watches=watches, group={"by": ["host"]})
    assert "Anomalies of the first 1 Highest score" in text_of(page)
    assert link_to("Mute<", page) == "mutes?entity.host=h"
    assert len(ids_on(site.client.get("/" + link_to("More on host h<", page)))) == len(events)


def test_a_storms_chart_shades_its_first_members_and_has_the_peaks_range(site):
    storm = next(each for each in site.monitor.incidents() if each.members and not each.members.first)
    (chart,) = charts_in(site.client.get(f"/incidents/{storm.id}").text)
    assert chart.spans[0][0] == chart.time[0] < moment(storm.opened, 0)
    assert np.nanmax(chart.high) == pytest.approx(storm.evidence.fields[0].high, rel=0.01)


def test_a_budgets_share_is_rounded():
    assert "2 of 0.12 budget spent" in text_of(Site(budget="1/month").client.get("/").text)


@pytest.mark.parametrize(
    ("amount", "unit", "said"),
    [(0, "bytes", "Caught up"), (2_500_000, "bytes", "2.5 MB"), (90, "seconds", "1m30s"), (1, "events", "1 event")],
)
def test_the_lag_is_in_the_sources_own_unit(amount, unit, said):
    assert lag(amount, unit) == said


def test_a_source_that_is_away_is_not_said_to_be_caught_up():
    site = Site()
    ask = site.page.ask

    def away(request):
        (answer,) = ask(request)
        return [replace(answer, overview=answer.overview and replace(answer.overview, source_up=False, lag=0))]

    site.page.ask = away
    assert "Lag Unknown" in text_of(site.client.get("/").text)


def test_two_shards_read_as_one_monitor():
    sites = [Site([f"c{n}" for n in range(start, 12, 2)]) for start in (0, 1)]

    def carried(value, shape):
        return msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=shape)

    def ask(request):
        """As the relay would, with each site as a shard."""
        for name, each in enumerate(sites):
            own = carried(request, ShardRequest)
            if isinstance(own, VerdictBatch):
                own.verdicts[:] = [
                    replace(verdict, shard="all") for verdict in own.verdicts if verdict.shard == str(name)
                ]
            yield carried(replace(each.page.ask(own)[0], shard=str(name), shards=2), Answer)

    service = IncidentService(SimpleNamespace(ask=lambda request: list(ask(request))), time.time)
    client = build_app(service, sites[0].access, sites[0].monitor.config).test_client()
    ranked = [each.id for each in sorted((e for s in sites for e in s.monitor.incidents()), key=lambda e: -e.score)]
    assert ids_on(client.get("/incidents?sort=score&offset=4&limit=5")) == ranked[4:9]
    assert len(client.post("/api/verdicts", json={"incidents": ranked, "verdict": "real"}).json["incidents"]) == 12
    mute = client.post("/api/mutes", json={"for": "1h", "watch": "amount"}).json
    assert [list(each.monitor.mutes) for each in sites] == [[mute["id"]]] * 2
    status = client.get("/api/status").json
    assert (status["events"], status["mutes"], status["watches"][0]["spent"]) == (20_000, [mute], 0)
    for path in ("/", "/timeline", "/entity?entity.card=c1", f"/incidents/{ranked[0]}"):
        assert "card c" in client.get(path).text


def test_the_commands_search_mark_many_and_mute():
    site = Site()
    with bind(Address(HOST, 0)) as listener, serving(site.page.app, listener):

        def run(*arguments):
            return call(*arguments, "--url", f"{HOST}:{listener.getsockname()[1]}")

        listed = run("incidents", "--entity", "card=c1").stdout
        assert (site.ids["c1"] in listed, site.ids["c2"] in listed) == (True, False)
        marked = run("mark", site.ids["c1"][:6], "0000", site.ids["c2"], "real")
        assert (marked.exit_code, "no incident 0000" in marked.stderr) == (1, True)
        assert all(site.verdicts(card) for card in ("c1", "c2"))
        assert (
            "Muted card c3 in every watch until" in run("mute", "2h", "--entity", "card=c3", "--reason", "test").stdout
        )
        restored = Monitor.from_config(site.monitor.config, site.monitor.save())
        assert restored.mutes == site.monitor.mutes
        assert "No longer muted" in run("unmute", run("mutes").stdout.splitlines()[1].split()[0]).stdout
        assert "Nothing is muted" in run("mutes").stdout
