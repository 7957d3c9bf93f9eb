"""What can be checked without a container engine. scripts/check-deploy does the rest."""

import re
import runpy
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from streamdetect.config.destinations import read_topic
from streamdetect.config.reading import Node
from streamdetect.demo import feed
from streamdetect.detectors import catalogue
from streamdetect.service.metrics import DESCRIPTIONS
from tests.servers import Redis, program
from tests.service.payments import Payments
from tests.service.running import Running

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus" / "rules.yml"


def read(path):
    return yaml.safe_load((DEPLOY / path).read_text())


def passes(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_rule_fires_when_it_should_and_not_before():
    passes(program("promtool"), "test", "rules", RULES.with_suffix(".test.yml"))
    checks = [check for case in read(RULES.with_suffix(".test.yml"))["tests"] for check in case["alert_rule_test"]]
    assert {(check["alertname"], bool(check["exp_alerts"])) for check in checks} == {
        (rule["alert"], fires) for rule in read(RULES)["groups"][0]["rules"] for fires in (True, False)
    }


def test_the_rules_read_metrics_that_exist():
    assert set(re.findall(r"streamdetect_(\w+)", RULES.read_text())) <= set(DESCRIPTIONS)


def test_prometheus_and_alertmanager_accept_their_configs(tmp_path):
    shutil.copy(RULES, tmp_path)
    passes(program("promtool"), "check", "config", shutil.copy(DEPLOY / "compose" / "prometheus.yml", tmp_path))
    passes(program("amtool"), "check-config", DEPLOY / "compose" / "alertmanager.yml")


def test_the_stack_listens_on_loopback_and_mounts_what_exists():
    stack = read("compose/compose.yaml")
    for service in stack["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for source in (volume.split(":")[0] for volume in service.get("volumes", [])):
            assert source in stack["volumes"] or (DEPLOY / "compose" / source).exists()


def test_the_stacks_passwords_have_no_default_and_are_made_once(tmp_path):
    needed = {
        re.fullmatch(r"\$\{(\w+):\?.*}", value)[1]
        for service in read("compose/compose.yaml")["services"].values()
        for name, value in service.get("environment", {}).items()
        if re.search("PASSWORD|TOKEN|AUTH", name)
    }
    script, secrets = shutil.copy(DEPLOY / "compose" / "make-secrets", tmp_path), tmp_path / ".env"
    passes(script)
    made = secrets.read_text()
    values = dict(re.findall(r"^(\w+)=([0-9a-f]{32})$", made, re.MULTILINE))
    assert set(values) == needed
    assert len(set(values.values())) == len(needed)
    assert secrets.stat().st_mode & 0o077 == 0
    passes(script)
    assert secrets.read_text() == made


def test_the_manifests_are_valid():
    manifests = [DEPLOY / "kubernetes" / name for name in read("kubernetes/kustomization.yaml")["resources"]]
    passes(Path(sys.executable).with_name("kubernetes-validate"), "--strict", *manifests)


@pytest.mark.parametrize("folder", ["compose", "kubernetes"])
def test_the_config_runs_and_answers_the_probes(folder, tmp_path, new_topic, alertmanager, monkeypatch):
    monkeypatch.setenv("REDIS_PASSWORD", "a password")
    monkeypatch.setenv("STREAMDETECT_TOKEN", "0123456789abcdef")
    config, topic = read(f"{folder}/monitor.yaml"), new_topic(1)
    (container,) = read("kubernetes/deployment.yaml")["spec"]["template"]["spec"]["containers"]
    assert config.pop("listen") == f"0.0.0.0:{container['ports'][0]['containerPort']}"
    topic.produce((0, event | {"merchant": event["shop"]}) for event in Payments().more(3000, {2990: "c3"}))

    with Redis(tmp_path / "redis", "--requirepass", "a password") as redis:
        config |= {"name": topic.name, "source": topic.url, "state": config["state"] | {"redis": redis.url}}
        with Running(tmp_path, config | {"destinations": [{"alertmanager": alertmanager.url}]}) as run:
            run.reach(3000)
            assert [alert["labels"]["card"] for alert in run.until(alertmanager.active)] == ["c3"]
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                assert run.status(container[probe]["httpGet"]["path"]) == 200
            assert run.status("/api/incidents") == 401
            assert run.stop() == 0


def test_the_stacks_demo_flows_in_and_is_scored_and_exported(tmp_path, new_topic, monkeypatch):
    monkeypatch.setenv("STREAMDETECT_TOKEN", "0123456789abcdef")
    monkeypatch.setattr(feed, "HISTORY", 4 * 3600)
    config, events, scores, stop = read("compose/demo.yaml"), new_topic(1), new_topic(1), threading.Event()
    assert read("compose/compose.yaml")["services"]["demo-events"]["command"] == ["demo", "--to", config.pop("source")]
    del config["listen"]
    config |= {"name": events.name, "source": events.url, "scores": scores.url, "state": "none"}
    with ThreadPoolExecutor(1) as pool, Running(tmp_path, config) as run:
        producing = pool.submit(feed.produce, *read_topic(Node(events.url)), 1, stop)
        try:
            run.until(lambda: run.metric("expected_high", watch="bank-traffic", bank="birch") or producing.done())
            assert run.until(lambda: run.metric("scores_total", outcome="written")) > 0
        finally:
            stop.set()
            producing.result()


def test_the_image_has_a_valid_watch_to_compile_each_method_with():
    script = runpy.run_path(DEPLOY / "image" / "compile_kernels.py")
    for watch in [*script["AUTOMATIC"], *map(script["watch_for"], catalogue.names())]:
        script["exercise"](watch, [])
