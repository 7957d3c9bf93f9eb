"""Ways to reach a monitor's API and page."""

import msgspec
import urllib3

from streamdetect import Monitor
from streamdetect.config import Address, load_config
from streamdetect.service.standalone import StandalonePage
from tests.service.payments import PAYMENTS, Payments

TOKEN = "0123456789abcdef-hunter2"


def api(run, path="", **body):
    """The status and the JSON. With a body, it is a POST."""
    url = f"http://{run.address}/api/incidents{path}"
    response = urllib3.request("POST" if body else "GET", url, json=body or None, retries=False, timeout=60)
    return response.status, response.json()


class Site:
    """The routes on a monitor in this process, which has had incidents for the cards in `stolen`."""

    def __init__(self, stolen=("c1", "c2"), host="127.0.0.1", events=10_000, **settings):
        config = load_config(PAYMENTS | settings)
        self.monitor = Monitor.from_config(config)
        self.page = StandalonePage(self.monitor, Address(host, 9464))
        places = (7000, 9990, *range(4000, 6900, 100))
        self.page.note(
            self.monitor.process(Payments().more(10_000, dict(zip(places, stolen, strict=False)))[:events]).changes
        )
        self.ids = {each.entity["card"]: each.id for each in self.monitor.incidents() if each.watch == "amount"}
        self.access, self.client = self.page.access, self.page.app.test_client()

    def verdicts(self, card):
        return msgspec.to_builtins(self.monitor.incident(self.ids[card]).verdicts)

    def mark(self, card="c1", **request):
        return self.client.post(f"/api/incidents/{self.ids[card]}/mark", **{"json": {"verdict": "real"}} | request)
