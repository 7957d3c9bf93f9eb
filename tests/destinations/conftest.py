import pytest

from streamdetect.destinations import dispatcher
from tests.destinations import stand_ins


def checked(stand_in):
    with stand_in as server:
        yield server
    assert server.faults == []


@pytest.fixture
def pagerduty():
    yield from checked(stand_ins.PagerDuty())


@pytest.fixture
def slack():
    yield from checked(stand_ins.Slack())


@pytest.fixture
def grafana():
    yield from checked(stand_ins.Grafana())


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(dispatcher, "FIRST_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(dispatcher, "MAX_RETRY_SECONDS", 0.05)
