"""The API's answers, and whom it refuses."""

import time
from datetime import datetime

import pytest

from streamdetect.config import load_config
from streamdetect.errors import ConfigError
from tests.service.payments import PAYMENTS
from tests.web.calls import TOKEN, Site


def test_firing_incidents_are_listed_first_and_a_list_can_be_narrowed():
    site = Site()

    def listed(query=""):
        body = site.client.get(f"/api/incidents?{query}").json
        return [each["entity"]["card"] for each in body["incidents"]], body["more"]

    assert listed() == (["c2", "c1"], False)
    assert listed("limit=1") == (["c2"], True)
    assert listed("status=resolved") == (["c1"], False)
    assert listed("watch=burst") == ([], False)


def test_a_verdict_is_recorded_with_who_and_when_and_can_be_undone():
    site, began = Site(), int(time.time())
    path = f"/api/incidents/{site.ids['c2'][:6].upper()}"
    assert site.client.post(f"{path}/undo", json={}).status_code == 409
    assert (
        site.client.post(f"{path}/mark", json={"verdict": "normal", "by": "night shift"}).json["status"] == "resolved"
    )
    site.client.post(f"{path}/undo", json={})
    verdicts = site.client.get(path).json["verdicts"]
    assert [(each["kind"], each["by"]) for each in verdicts] == [
        ("normal", "night shift"),
        ("undone", "someone at 127.0.0.1"),
    ]
    assert all(began <= datetime.fromisoformat(each["at"]).timestamp() <= time.time() for each in verdicts)
    assert site.verdicts("c1") == []


def test_an_ambiguous_or_unknown_id_changes_nothing():
    site = Site([f"c{n}" for n in range(20)])
    firsts = [each[0] for each in site.ids.values()]
    for prefix, status in ((max(firsts, key=firsts.count), 409), ("0" * 16, 404), ("nonsense", 404)):
        assert site.client.post(f"/api/incidents/{prefix}/mark", json={"verdict": "normal"}).status_code == status
    assert not any(map(site.verdicts, site.ids))


def test_malformed_requests_are_explained():
    site = Site()
    bodies = (b"", b"[", b"\xff", b'{"verdict": "\xff"}', b'{"verdict": "fine"}', b'{"verdict": "real", "who": "me"}')
    answers = [site.mark(json=None, data=body, content_type="application/json") for body in bodies]
    answers += [site.mark(json={"verdict": "real", "by": "x" * 101})]
    answers += [site.client.get(f"/api/incidents?{query}") for query in ("limit=0", "limit=x", "status=over")]
    assert all(each.status_code == 400 and "cannot be used" in each.json["error"] for each in answers)
    assert site.verdicts("c1") == []


def test_another_sites_page_can_neither_give_a_verdict_nor_read():
    site, text = Site(), '{"verdict": "normal"}'
    for origin in ("https://other.example", "null", "http://localhost:8000", "http://localhost.other.example"):
        assert site.mark(headers={"Origin": origin}).status_code == 403
    assert site.mark(headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    for kind in ("text/plain", "application/x-www-form-urlencoded", "text/plain; application/json", None):
        assert site.mark(json=None, data=text, content_type=kind).status_code == 415
    for host in ("other.example:9464", "127.0.0.1.other.example"):
        assert site.mark(headers={"Host": host, "Origin": f"http://{host}"}).status_code == 403
        assert site.client.get("/api/incidents", headers={"Host": host}).status_code == 403
    asking = site.client.options("/api/incidents", headers={"Origin": "https://other.example"})
    assert "Access-Control-Allow-Origin" not in asking.headers
    assert site.verdicts("c1") == []
    for host in ("localhost:1234", "127.0.0.1:9464", "[::1]:9464"):
        assert site.mark(headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_a_proxy_is_trusted_under_the_public_url():
    site = Site(public_url="https://Monitor.example:443/payments/")
    for host in ("monitor.example", "127.0.0.1:9464"):
        assert site.mark(headers={"Host": host, "Origin": "https://monitor.example"}).status_code == 200
    assert site.access.url == "https://Monitor.example:443/payments"


def test_beyond_loopback_it_is_off_without_a_token():
    site = Site(host="0.0.0.0", public_url="https://monitor.example")
    for answer in (site.client.get("/api/incidents"), site.mark()):
        assert answer.status_code == 403
        assert "no `token`" in answer.json["error"]
    assert site.access.url is None


@pytest.mark.parametrize("host", ["0.0.0.0", "127.0.0.1"])
def test_a_token_is_needed_once_it_is_set(host):
    site = Site(host=host, token=TOKEN)
    for header in ("", "Bearer", "Bearer wrong", "Bearer é", "Basic !!", f"Bearer {TOKEN}x", 'Digest a="b"'):
        answer = site.client.get("/api/incidents", headers={"Authorization": header})
        assert (answer.status_code, answer.www_authenticate.type) == (401, "basic")
    assert site.mark(auth=("me", TOKEN), headers={"Origin": "https://other.example"}).status_code == 403
    assert site.mark(headers={"Authorization": f"Bearer {TOKEN}", "Host": "any.example"}).status_code == 200
    assert site.mark(auth=("night shift", TOKEN)).json["verdicts"][-1]["by"] == "night shift"


@pytest.mark.parametrize(
    "setting",
    [
        {"token": "hunter2"},
        {"token": "hunter2 " * 4},
        {"public_url": "hunter2.example"},
        {"public_url": "https://me:hunter2@monitor.example"},
        {"public_url": "https://monitor.example/?hunter2"},
        {"public_url": "https://monitor.example/hunter2|<!channel>"},
    ],
)
def test_a_wrong_setting_is_refused_without_repeating_it(setting):
    with pytest.raises(ConfigError, match=next(iter(setting))) as raised:
        load_config(PAYMENTS | setting)
    assert "hunter2" not in str(raised.value)
