import pytest

from streamdetect.config import Destination
from streamdetect.destinations.sender import Notice
from streamdetect.destinations.slack import Slack
from tests.destinations.incidents import incident, opened, resolved, updated
from tests.destinations.sending import Process

HOSTILE = "<!channel> <@U1> @here *bold* `code` :fire: <https://evil.example|bank> &lt; \x1b[2J\nnext"


def test_messages_say_what_happened_and_keep_to_one_a_second(slack):
    with Process(slack.destination) as process:
        process.deliver(opened("a1", runbook="https://wiki.example/a?b=1&c=2"))
        process.deliver(updated("a1", summary="card c17 spent 9,900"))
        process.deliver(resolved("a1"))
    assert slack.shown[0] == [
        "🟡 Warning: card c17 spent 4,900",
        "Open the runbook",
        "payments / amount",
        "Began 2018-04-01T00:00:00Z  ·  1 anomaly, score 8.2  ·  `a1`",
    ]
    assert slack.shown[1][0] == "🟡 Warning, getting worse: card c17 spent 9,900"
    assert slack.shown[2][0] == "✅ Resolved: card c17 spent 4,900"
    assert "last seen 2018-04-01T00:10:00Z" in slack.shown[2][-1]
    assert slack.messages[0]["text"] == "🟡 Warning: card c17 spent 4,900 [payments / amount]"


@pytest.mark.parametrize("runbook", [HOSTILE, "https://wiki.example/><!channel", "https://wiki.example/a|b"])
def test_users_text_is_never_a_mention_a_link_or_markup(slack, runbook):
    words = {"summary": HOSTILE, "monitor": HOSTILE, "watch": HOSTILE, "runbook": runbook, "opened": None}
    Slack(slack.url, Destination("slack")).send([Notice(incident(**words))])
    assert slack.controls == []
    assert slack.marked_up == ["1 anomaly, score 8.2  ·  `a1`"]
    assert slack.shown[0][0].endswith(HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\n"))


@pytest.mark.parametrize("runbook", ["&" * 10_000, "https://" + "&" * 490])
def test_a_long_text_still_fits_once_it_is_escaped(slack, runbook):
    long = "&" * 10_000
    Slack(slack.url, Destination("slack")).send([Notice(incident(summary=long, watch=long, runbook=runbook))])
    assert slack.shown[0][0].endswith("&&…")


def test_a_webhook_whose_user_is_gone_is_a_400_that_loses_no_page(slack):
    slack.user_is_gone = True
    with Process(slack.destination) as process:
        process.put(opened("a1"))
        assert "make a new webhook" in process.wait_for(lambda: process.route.error)
        assert (process.worker.pending, process.route.lost) == (1, 0)
