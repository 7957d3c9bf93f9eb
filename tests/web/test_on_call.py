"""A night on call, in a real browser: the links in alerts, the login, two people at once, and a restart."""

import json
import re
from contextlib import contextmanager

from selenium.webdriver.common.by import By

from streamdetect.config import Address
from streamdetect.web.server import bind, serving
from tests.browser import count, pose, press, text
from tests.destinations.stand_ins import Grafana, PagerDuty, Slack
from tests.destinations.test_kafka import messages
from tests.servers import HOST, get, wait_for
from tests.service.payments import PAYMENTS, Payments, append
from tests.service.running import Running
from tests.web.calls import TOKEN, Site
from tests.web.test_console import busy_site


def follow(browser, selector, then, by=By.CSS_SELECTOR):
    browser.find_element(by, selector).click()
    wait_for(lambda: then in text(browser), then)


@contextmanager
def two_people(browser, site):
    """Gives the site's address, and a function that turns to the first person's tab or the second's."""
    first = browser.current_window_handle
    browser.switch_to.new_window("tab")
    tabs = first, browser.current_window_handle
    with bind(Address(HOST, 0)) as listener, serving(site.page.app, listener):
        yield f"http://{HOST}:{listener.getsockname()[1]}", lambda person: browser.switch_to.window(tabs[person])
    browser.switch_to.window(tabs[1])
    browser.close()
    browser.switch_to.window(first)
    browser.get_log("browser")


def test_every_alerts_link_leads_through_the_login_and_a_form_outlasts_a_kill(
    tmp_path, browser, receiver, alertmanager, new_topic
):
    source, stream, topic = tmp_path / "in.jsonl", Payments(), new_topic(1)
    append(source, stream.more(10_000, {9990: "c1"}))
    with Slack() as slack, PagerDuty() as pagerduty, Grafana() as grafana:
        destinations = [each.destination for each in (slack, pagerduty, grafana)]
        destinations += ["stdout", {"webhook": receiver.url}, {"alertmanager": alertmanager.url}, {"kafka": topic.url}]
        run = Running(tmp_path, PAYMENTS | {"source": str(source), "token": TOKEN, "destinations": destinations})
        with run:
            run.reach(10_000)
            links = [
                next(each for each in slack.controls if each.endswith("|Open the incident")).partition("|")[0],
                pagerduty.events[0]["links"][0]["href"],
                re.search('href="(.*?)"', grafana.annotations[1]["text"])[1],
                run.printed[0]["url"],
                receiver.bodies[0]["url"],
                alertmanager.active()[0]["generatorURL"],
                json.loads(messages(topic)[0].value)["url"],
            ]
            assert [get(link).status for link in links] == [401] * len(destinations)
            for link in [links[0].replace("//", f"//night:{TOKEN}@"), *links]:  # the browser remembers the login
                browser.get(link)
                assert run.printed[0]["summary"] in text(browser)
            follow(browser, "Mute", "Nothing is muted", By.LINK_TEXT)
            follow(browser, "button.primary", "card c1 in the watch amount")
            browser.get(links[0])
        run.configure(PAYMENTS | {"source": str(source), "token": TOKEN})
        with run:
            run.reach(10_000)
            press(browser, "real", then="Real by night")
            assert re.search("Muted until .* by night", text(browser))
    browser.get_log("browser")


def test_a_page_left_open_does_not_override_a_verdict_that_it_never_showed(browser):
    site = Site()
    with two_people(browser, site) as (url, turn_to):
        for person, name in enumerate(("day", "night")):
            turn_to(person)
            browser.get(f"{url}/incidents/{site.ids['c2']}")
            browser.find_element(By.NAME, "by").send_keys(name)
        press(browser, "real", then="Real by night")
        turn_to(0)
        press(browser, "normal", then="night marked it real after you had loaded it")
        assert [each["kind"] for each in site.verdicts("c2")] == ["real"]
        press(browser, "normal", then="Resolved")
        turn_to(1)
        press(browser, "undone", then="marked it normal after you had loaded it")
    assert [each["kind"] for each in site.verdicts("c2")] == ["real", "normal"]


def test_a_member_marked_real_stays_so_when_another_person_marks_all_normal(browser):
    site = busy_site()
    with two_people(browser, site) as (url, turn_to):
        browser.get(f"{url}/incidents?status=firing")
        follow(browser, "Tick these", "Tick none", By.PARTIAL_LINK_TEXT)
        turn_to(0)
        pose(browser, 360, 700)
        browser.get(f"{url}/incidents")
        browser.find_element(By.NAME, "search").send_keys("c17\n")
        wait_for(lambda: count(browser, ".incidents li") == 2)
        for box in browser.find_elements(By.NAME, "incident"):
            box.click()
        press(browser, "real", then="Saved, for 2 incidents")
        turn_to(1)
        press(browser, "normal", then="Saved, for")
    assert [each.entity for each in site.monitor.firing() if each.entity] == [{"card": "c17"}] * 2
