"""The incident page, in a real browser."""

import signal
import subprocess
from urllib.parse import urlencode

import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from streamdetect.config import Address
from streamdetect.web.server import bind, serving
from tests.browser import count, pose, press, text
from tests.servers import HOST, Receiver, get, wait_for
from tests.service.payments import PAYMENTS, Payments, append
from tests.service.running import COMMAND, Running
from tests.web.calls import TOKEN, Site
from tests.web.reading import charts_in

HOSTILE = '"><script>document.title=1</script><b id=x>{{7*7}}\u202e' + "W" * 100


def test_an_alerts_link_leads_to_a_chart_that_outlasts_a_restart_and_to_working_buttons(tmp_path, browser):
    append(tmp_path / "in.jsonl", Payments().more(10_000, {9990: "c1"}))
    run = Running(tmp_path, PAYMENTS | {"source": str(tmp_path / "in.jsonl"), "timezone": "Europe/Berlin"})
    with run:
        run.reach(10_000)
        incident = run.printed[0]
        assert run.stop() == 0
    with run:
        run.reach(10_000)
        browser.get(incident["url"])
        assert all(part in text(browser) for part in (incident["summary"], "Firing", "CET", "What drove it"))
        (chart,) = charts_in(browser.page_source)
        assert (len(chart.time) > 50, len(chart.anomalous), count(browser, "canvas")) == (True, 1, 1)
        browser.find_element(By.NAME, "by").send_keys("night shift", Keys.ENTER)
        press(browser, "real", then="Real by night shift")
        assert count(browser, ".history li") == 1
        press(browser, "normal", then="Resolved")
        press(browser, "undone", then="Undone by")
        browser.find_element(By.CSS_SELECTOR, "nav a").click()
        wait_for(lambda: count(browser, ".incidents a"))
        assert browser.find_element(By.CSS_SELECTOR, ".incidents a").get_attribute("href") == incident["url"]
        assert browser.get_log("browser") == []


@pytest.mark.parametrize(("scheme", "background"), [("light", "rgb(246, 247, 249)"), ("dark", "rgb(15, 18, 24)")])
def test_users_text_stays_text_and_fits_a_phone(browser, scheme, background):
    watch = {"fields": ["amount"], "by": ["card"], "runbook": "javascript:alert(1)"}
    site = Site([HOSTILE], name=HOSTILE, watches={"amount": watch})
    site.monitor.mark(site.ids[HOSTILE], "real", by=HOSTILE)
    site.client.post("/api/mutes", json={"for": "1h", "entity": {"card": HOSTILE}, "reason": HOSTILE})
    card = urlencode({"entity.card": HOSTILE})
    others = "/timeline", "/mutes", f"/entity?{card}", f"/incidents?{card}"
    pose(browser, 360, 700, scheme)
    with bind(Address(HOST, 0)) as listener, serving(site.page.app, listener):
        for path in ("/", f"/incidents/{site.ids[HOSTILE]}", *others):
            browser.get(f"http://{HOST}:{listener.getsockname()[1]}{path}")
            assert HOSTILE.replace("\u202e", "\\u202e") in text(browser)
            assert not count(browser, "header script, li script, #x, a[href^=javascript]")
            assert browser.execute_script("return document.documentElement.scrollWidth") == 360
            assert browser.execute_script("return getComputedStyle(document.body).backgroundColor") == background
            assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_a_form_on_another_site_gives_no_verdict(browser):
    site = Site()
    with bind(Address(HOST, 0)) as listener, serving(site.page.app, listener), Receiver() as other:
        url = f"http://{HOST}:{listener.getsockname()[1]}/incidents/{site.ids['c1']}"
        browser.get(other.url)
        form = f'<form method=post action="{url}"><button name=verdict value=normal>Win</button></form>'
        browser.execute_script("document.body.innerHTML = arguments[0]", form)
        press(browser, "normal", then="came from another site")
        browser.get_log("browser")
    assert site.client.post(f"/incidents/{site.ids['c1']}", data={"verdict": "normal"}).status_code == 403
    assert site.verdicts("c1") == []


def test_with_a_token_the_login_signs_the_verdict(browser):
    site = Site(token=TOKEN)
    assert site.client.get("/").status_code == 401
    with bind(Address(HOST, 0)) as listener, serving(site.page.app, listener):
        browser.get(f"http://night:{TOKEN}@{HOST}:{listener.getsockname()[1]}/incidents/{site.ids['c1']}")
        press(browser, "real", then="Real by night")


def test_failures_are_pages_too_and_none_can_be_framed():
    for answer, words in (
        (Site().client.get("/incidents/0123456789abcdef"), "too old to be kept"),
        (Site(host="0.0.0.0").client.get("/"), "no `token`"),
    ):
        assert (answer.mimetype, words in answer.text) == ("text/html", True)
        assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
        assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]


def test_a_storm_stands_for_its_members_and_links_to_them():
    site, stream = Site([]), Payments()
    stream.more(10_000)
    site.page.note(site.monitor.process(stream.more(100, {n: f"c{n}" for n in range(30)})).changes)
    (storm,) = site.client.get("/api/incidents?watch=amount").json["incidents"]
    members = site.client.get(f"/api/incidents?storm={storm['id'][:8]}").json["incidents"]
    page = site.client.get(f"/incidents/{storm['id']}").text
    assert len(members) == 30
    assert f'/{max(members, key=lambda each: each["score"])["id"]}"' in page
    assert "data-chart=" in page
    for member in members:
        assert all(part in site.client.get(f"/incidents/{member['id']}").text for part in (storm["id"], "data-chart="))


def test_a_group_is_listed_once_and_its_page_has_the_members_of_other_watches():
    amount = PAYMENTS["watches"]["amount"]
    site = Site(["c1"], watches={"amount": amount, "again": amount})
    (leader,) = site.client.get("/api/incidents?watch=again").json["incidents"]
    (member,) = site.client.get(f"/api/incidents?group={leader['id']}").json["incidents"]
    assert (leader["watch"], leader["members"]["count"], member["watch"]) == ("amount", 2, "again")
    assert f'/{member["id"]}"' in site.client.get(f"/incidents/{leader['id']}").text
    assert f'href="{leader["id"]}">Its group' in site.client.get(f"/incidents/{member['id']}").text


def test_the_demo_serves_its_incidents():
    with subprocess.Popen([*COMMAND, "demo", "--stay"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            url = next(line for line in demo.stdout if "until Ctrl-C" in line).split()[4]
            incidents = get(f"{url}api/incidents").json()["incidents"]
            assert incidents
            assert all(b"data-chart=" in get(f"{url}incidents/{each['id']}").data for each in incidents)
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
