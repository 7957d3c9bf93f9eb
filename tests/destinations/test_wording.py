"""An incident that ends without recovering says so before its summary, which a service may cut."""

import pytest

from streamdetect.destinations import alertmanager, grafana, pagerduty, slack
from streamdetect.monitor import resolved
from tests.destinations.incidents import incident


@pytest.mark.parametrize("resolution", ["still_silent", "watch_edited", "interrupted"])
def test_the_reason_survives_a_long_summary(resolution):
    ended, words = resolved(incident(summary="x" * 5000), resolution, None), resolution.replace("_", " ")
    assert f"Resolved, {words}" in slack.message(ended, False)["text"]
    assert pagerduty.trigger(ended)["payload"]["summary"].startswith(f"[{words}]")
    assert grafana.text(ended).startswith(f"[{words}]")
    alert = alertmanager.message(ended, {"labels": {}, "starts": 0, "ends": 1}, 1)
    assert alert["annotations"]["resolution"] == resolution
