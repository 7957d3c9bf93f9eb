"""An incident that ends without recovering says so before its summary, which a service may cut."""

import pytest
from msgspec.structs import replace

from streamdetect.destinations import alertmanager, grafana, pagerduty, slack
from streamdetect.monitor import resolved
from streamdetect.monitor.incidents.incident import Shown
from tests.destinations.incidents import incident


@pytest.mark.parametrize("resolution", ["still_silent", "watch_edited", "interrupted"])
def test_the_reason_survives_a_long_summary(resolution):
    ended, words = resolved(incident(summary="x" * 5000), resolution, None), resolution.replace("_", " ")
    assert f"Resolved, {words}" in slack.message(ended, False)["text"]
    assert pagerduty.trigger(ended)["payload"]["summary"].startswith(f"[{words}]")
    assert grafana.text(ended).startswith(f"[{words}]")
    alert = alertmanager.message(ended, {"labels": {}, "starts": 0, "ends": 1}, 1)
    assert alert["annotations"]["resolution"] == resolution


def test_shown_fields_that_the_summary_lacks_reach_every_message():
    plain = incident(summary="9 events; id p1")
    values = [Shown("id", "p1"), Shown("shop", "<b>\n", 7), Shown("shop", "s9", 2)]
    shown = replace(plain, evidence=replace(plain.evidence, shown=values))
    alert = alertmanager.message(shown, {"labels": {}, "starts": 0, "ends": 0}, 0)
    assert alert["annotations"]["description"] == "shop <b>\\n (\u00d77), s9 (\u00d72)"
    escaped = "shop &lt;b&gt;\\n (\u00d77), s9 (\u00d72)"
    assert slack.message(shown, False)["blocks"][1]["elements"][0]["text"] == f"• {escaped}"
    assert grafana.text(shown) == f"9 events; id p1<br>{escaped}"
