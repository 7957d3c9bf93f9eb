import json
import runpy
import string
from pathlib import Path

import pytest
import urllib3
import yaml

from tests.servers import Prometheus, get, wait_for
from tests.service.payments import AMOUNT, PAYMENTS, Payments
from tests.service.running import Running

ROOT = Path(__file__).parents[2]
DASHBOARDS = {path.name: json.loads(path.read_text()) for path in (ROOT / "dashboards").glob("*.json")}
CHOSEN = {
    "monitor": "payments",
    "watch": "amount",
    "field": "amount",
    "entity": "card c3",
    "__range": "6h",
    "__interval": "1m",
    "__rate_interval": "1m",
}


def filled(query, **chosen):
    return string.Template(query).substitute(CHOSEN | chosen)


def queries():
    for dashboard in DASHBOARDS.values():
        yield from (target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
        yield from (each["expr"] for each in dashboard["annotations"]["list"] if "expr" in each)


def query_of(title):
    return next(panel for panel in DASHBOARDS["on-call.json"]["panels"] if panel["title"] == title)["targets"][0][
        "expr"
    ]


def ask(prometheus, query, **chosen):
    answer = get(f"{prometheus.url}/api/v1/query", query=filled(query, **chosen)).json()
    assert answer["status"] == "success", (query, answer)
    return answer["data"]["result"]


def test_the_files_are_what_the_script_writes():
    assert runpy.run_path(ROOT / "dashboards" / "build.py")["dashboards"]() == DASHBOARDS


def test_every_query_gets_data_from_a_running_monitor(tmp_path, redis):
    payments = Payments()
    redis.add("payments", payments.more(5000))
    watches = PAYMENTS["watches"] | {"amount": AMOUNT | {"export": True}}
    run = Running(
        tmp_path, PAYMENTS | {"watches": watches, "source": f"{redis.url}/payments", "checkpoint_every": "1s"}
    )
    with Prometheus(tmp_path / "prometheus", run.address) as prometheus, run:
        run.until(lambda: prometheus.value("streamdetect_events_total") == 5000)
        redis.add("payments", payments.more(1000, {990: "c3"}))
        run.until(lambda: prometheus.value("streamdetect_events_total") == 6000)
        run.until(lambda: ask(prometheus, "streamdetect_checkpoint_timestamp_seconds"))

        for query in queries():
            values = [each["value"][1] for each in ask(prometheus, query)]
            assert values, query
            assert not {"NaN", "+Inf", "-Inf"} & set(values), query
            assert all(each["value"][1] == "0" for each in ask(prometheus, query, monitor="another")), query

        for dashboard in DASHBOARDS.values():
            for variable in dashboard["templating"]["list"][1:]:
                series, label = variable["query"].removeprefix("label_values(").removesuffix(")").rsplit(", ", 1)
                assert CHOSEN[label] in [each["metric"][label] for each in ask(prometheus, series)]

        rules = yaml.safe_load((ROOT / "deploy" / "prometheus" / "rules.yml").read_text())["groups"][0]["rules"]
        assert {rule["alert"] for rule in rules if ask(prometheus, rule["expr"])} <= {"StreamdetectDeliveriesStuck"}

        (incident,) = run.until(lambda: [each for each in run.printed if each["watch"] == "amount"])
        assert prometheus.value(filled(query_of("Scores: $watch"))) == pytest.approx(incident["score"], abs=0.01)
        band = {each["legendFormat"]: each["expr"] for each in DASHBOARDS["bands.json"]["panels"][0]["targets"]}
        (field,) = incident["evidence"]["fields"]
        assert {name: prometheus.value(filled(query)) for name, query in band.items()} == pytest.approx(
            {name: field[name] for name in band}
        )
        span = payments.events[-1]["ts"] - payments.events[0]["ts"]
        allowed = run.metric("budget_incidents_total", watch="amount")
        assert allowed == pytest.approx(span / (7 * 86_400) / len(PAYMENTS["watches"]), rel=8 / 6000)

        def spent():
            found = ask(prometheus, query_of("Budget spent in 7 days: marked normal"))
            return {each["metric"]["watch"] for each in found if float(each["value"][1]) > 1}

        assert not spent()
        urllib3.request("POST", f"http://{run.address}/api/incidents/{incident['id']}/mark", json={"verdict": "normal"})
        assert run.until(spent) == {"amount"}

        assert prometheus.value(filled(query_of("Monitor"))) == 1
        run.stop()
        stopped = next(rule["expr"] for rule in rules if rule["alert"] == "StreamdetectStopped")
        assert wait_for(lambda: ask(prometheus, stopped))[0]["metric"] == {"monitor": "payments"}
        assert prometheus.value(filled(query_of("Monitor"))) == 0
