"""State that a release stored opens whole, and the monitor goes on from it.

`released/1/record.py` made the recordings by running the release, and says what each holds. These tests keep close to
what users can do, so that they hold whatever becomes of the code. Only one asks for the release's very scores.
"""

import hashlib
import json
import lzma
import re
from contextlib import ExitStack
from datetime import UTC
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pytest
import urllib3

from streamdetect import Monitor
from streamdetect.text import local
from tests.detectors.scenarios import scenario_for
from tests.servers import Broker, Receiver, Redis, Topic
from tests.service.running import Running
from tests.web.reading import charts_in

FOLDER = Path(__file__).parent / "released" / "1"
SAVED = ["methods", "windows", "incidents", "adoptions", "novelty", "labels", "untimed"]  # by `Monitor.save`
LIVE = ["stopped_directory", "killed_directory", "killed_redis", "kafka_shards"]  # by `streamdetect run`
COUNTS = ["name", "entities", "evicted", "warming_up", "firing", "opened", "adopted", "anomalous", "outcomes"]
# The watches whose raw scores are still the release's, and which do not refit their calibration in the recording.
UNCHANGED = {
    "methods": [
        *(method + by for method in ("zscore", "mad", "iqr", "grubbs") for by in ("", " by host")),
        *(method + by for method in ("rare", "compression", "markov") for by in ("", " by host")),
        *("ensemble", "mahalanobis", "angle", "isolation_forest", "one_class_svm", "ocnn", "pca", "robust_pca"),
        *("autoencoder", "regression", "rare with peers"),
        *("travel", "cube", "region", "dense_subgraph", "subgraph"),
    ],
    "incidents": ["ring"],
    "adoptions": ["ring"],
    "labels": ["supervised", "devnet", "semi_supervised"],
}
CHECKSUMS = {
    "adoptions.xz": "52fc79856c32691d",
    "incidents.xz": "c1e831f18d5e6f44",
    "kafka_shards.xz": "330ee27550426cf2",
    "killed_directory.xz": "ca20d56ba7a7e390",
    "killed_redis.xz": "0355c79ff272643f",
    "labels.xz": "f53508885a6e85f0",
    "methods.xz": "2159f219c056f1c8",
    "novelty.xz": "07aeb99b6a01609f",
    "record.py": "7bc293d83a2b6dd5",
    "stopped_directory.xz": "c8fcf75f2e12c4c2",
    "untimed.xz": "57fb076e7c496597",
    "windows.xz": "b5ff407f609b6f0e",
    "young.xz": "0ea49735be70d0d5",
}


@cache
def recording(name):
    return msgspec.msgpack.decode(lzma.decompress((FOLDER / f"{name}.xz").read_bytes()))


def plain(value):
    return msgspec.json.decode(msgspec.json.encode(value))


SHOWN_ID = re.compile(rb"; id e\d+")  # which the release did not put in a summary


def cut_to(actual, released):
    """`actual` without the keys that later versions have added."""
    if isinstance(actual, dict) and isinstance(released, dict):
        return {key: cut_to(actual[key], released[key]) for key in released if key in actual}
    if isinstance(actual, list) and isinstance(released, list) and len(actual) == len(released):
        return list(map(cut_to, actual, released))
    return actual


def by_id(incidents):
    return {incident["id"]: incident for incident in incidents}


def verdicts(incident):
    return [verdict["kind"] for verdict in incident["verdicts"]]


class Moment(NamedTuple):
    """What one call gave, and what the monitor showed after it."""

    scores: dict
    changes: list
    incidents: list
    status: dict
    labels: dict | None

    @classmethod
    def of(cls, monitor, result=None):
        scores, changes = (result.scores, result.changes) if result else ({}, [])
        status = {each.name: each for each in monitor.status()}
        return cls(scores, *plain([changes, monitor.incidents(), status, monitor.label_status()]))

    def opened(self):
        """Each as its watch, and its entity's values."""
        incidents = [change["incident"] for change in self.changes if change["kind"] == "opened"]
        return {(each["watch"], *each["entity"].values()) for each in incidents}

    def paged(self):
        return {watch for watch, *_ in self.opened()}

    def find(self, watch, **entity):
        """The first such incident."""
        return next(each for each in self.incidents if (each["watch"], each["entity"]) == (watch, entity))


def play(name, saved):
    """Open the state and make the recorded calls. Gives each one's moment, by its name."""
    monitor = Monitor.from_config(recording(name)["config"], saved)
    assert monitor.restarted == []
    moments = {"opened": Moment.of(monitor)}
    for title, step in recording(name)["steps"].items():
        moments[title] = Moment.of(monitor, getattr(monitor, step["call"])(*step["arguments"]))
    return moments


@cache
def played(name):
    return play(name, recording(name)["saved"])


def watches_of(name):
    return set(recording(name)["config"]["watches"])


def test_the_recordings_never_change():
    paths = [path for path in FOLDER.iterdir() if path.is_file()]
    assert {path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in paths} == CHECKSUMS


@pytest.mark.parametrize("name", SAVED)
def test_incidents_verdicts_and_counts_are_as_they_were(name):
    opened, found = played(name)["opened"], plain(recording(name)["found"])
    assert cut_to(opened.incidents, found["incidents"]) == found["incidents"]
    assert cut_to(opened.labels, found["labels"]) == found["labels"]
    counts = {watch["name"]: {key: watch[key] for key in COUNTS} for watch in found["status"]}
    assert cut_to(opened.status, counts) == counts


@pytest.mark.parametrize("name", UNCHANGED)
def test_scores_and_changes_are_exactly_the_releases(name):
    """The one test here that a change of scoring may narrow, to the watches that it leaves alone."""
    to_five_digits = msgspec.json.Decoder(float_hook=lambda text: f"{float(text):.5g}").decode
    for title, step in recording(name)["steps"].items():
        moment = played(name)[title]
        for watch in UNCHANGED[name] if step["scores"] else ():
            released = np.frombuffer(step["scores"][watch], "<f4")
            np.testing.assert_allclose(moment.scores[watch], released, 1e-6, 1e-6, err_msg=f"{title}: {watch}")
        changes, released = (
            to_five_digits(
                SHOWN_ID.sub(b"", msgspec.json.encode([c for c in given if c["incident"]["watch"] in UNCHANGED[name]]))
            )
            for given in (moment.changes, step["changes"])
        )
        assert cut_to(changes, released) == released, title


@pytest.mark.parametrize("name", SAVED)
def test_saving_in_todays_format_loses_nothing(name):
    config, saved = recording(name)["config"], recording(name)["saved"]
    for title, again in play(name, Monitor.from_config(config, saved).save()).items():
        np.testing.assert_equal(again, played(name)[title], title)


@pytest.mark.parametrize("name", SAVED)
def test_what_the_release_scored_is_scored_without_warming_up_again(name):
    for title, step in recording(name)["steps"].items():
        moment = played(name)[title]
        assert not [watch for watch, status in moment.status.items() if status["warming_up"]], title
        for watch, scores in step["scores"].items():
            was_scored = ~np.isnan(np.frombuffer(scores, "<f4"))
            assert not np.isnan(moment.scores[watch][was_scored]).any(), (title, watch)


@pytest.mark.parametrize("name", ["methods", "untimed"])
def test_a_gross_anomaly_pages_and_ordinary_events_do_not(name):
    assert played(name)["ordinary"].paged() == set()
    assert played(name)["gross"].paged() == watches_of(name)


@pytest.mark.parametrize("method", recording("young"))
def test_a_young_watch_goes_on(method):
    config, saved = recording("young")[method]
    monitor = Monitor.from_config(config, saved)
    assert (monitor.events, monitor.restarted) == (200, [])
    assert np.isfinite(monitor.process(scenario_for(method).ordinary(600, 1, 200)).score[-50:]).all()


class Values(list):
    """The value of each observation of a watch, whatever its score."""

    def observe(self, observed, scores, anomalous):
        self.extend(observed.observations.values[:, 0].tolist())


def peaks(incidents):
    return {(each["watch"], *each["entity"].values()): each["evidence"]["fields"][0]["observed"] for each in incidents}


def test_open_windows_keep_their_events():
    """Most of each burst came before the save. So did the last reading of the counter, and the start of the gap."""
    recorded = recording("windows")
    monitor = Monitor.from_config(recorded["config"], recorded["saved"])
    seen = {name: Values() for name in monitor.watches}
    for name, watch in monitor.watches.items():
        watch.subscribe(seen[name])
    before = peaks(plain(monitor.incidents()))
    for step in recorded["steps"].values():
        getattr(monitor, step["call"])(*step["arguments"])

    released = peaks(change["incident"] for step in recorded["steps"].values() for change in step["changes"])
    assert {watch for watch, *_ in released} == watches_of("windows")
    assert released.keys() <= peaks(plain(monitor.incidents())).keys()
    for key, value in released.items():
        assert pytest.approx(value) in [before.get(key), *seen[key[0]]], key


def test_firing_incidents_go_on_and_resolve_under_their_ids():
    moments = played("incidents")
    before, after = (moments[title].find("amount", card="c4") for title in ("opened", "the anomalies go on"))
    assert (after["id"], after["status"], before["anomalies"], after["anomalies"]) == (before["id"], "firing", 1, 2)
    firing = {each["id"] for each in moments["opened"].incidents if each["status"] == "firing"}
    hour = moments["an ordinary hour"]
    assert firing <= {change["incident"]["id"] for change in hour.changes if change["kind"] == "resolved"}
    assert hour.opened() == set()


def test_anomalies_before_the_save_count_towards_min_count_and_for():
    assert played("incidents")["the anomalies go on"].opened() == {("third", "h0"), ("lasting", "h1")}


def test_a_storm_still_knows_its_members():
    moments = played("incidents")
    storm, _ = recording("incidents")["steps"]["the storm is marked real"]["arguments"]
    members = {each["id"] for each in moments["opened"].incidents if each["storm"] == storm}
    marked = [each for each in moments["the storm is marked real"].incidents if each["watch"] == "storm"]
    assert len(members) >= 20
    assert {each["id"] for each in marked if verdicts(each) == ["real"]} == {storm, *members}


def test_what_was_marked_normal_stays_quiet_until_that_is_undone():
    """Card c2 and the ring were marked normal. So was c3, but that was undone."""
    assert played("incidents")["the same again"].opened() == {("amount", "c1"), ("amount", "c3")}
    assert played("incidents")["the same after undoing"].opened() == {("amount", "c2")}


def test_what_was_adopted_is_normal_until_that_is_undone():
    moments, adopted = played("adoptions"), watches_of("adoptions") - {"not yet"}
    assert moments["the new normal"].opened() == set()
    for watch in adopted:
        [incident] = recording("adoptions")["steps"][f"undo {watch}"]["arguments"]
        assert verdicts(by_id(moments[f"undo {watch}"].incidents)[incident]) == ["adopted", "undone"]
    assert moments["after undoing"].paged() == adopted


def test_time_before_the_save_counts_towards_adoption():
    assert verdicts(played("adoptions")["the new normal"].find("not yet", host="h2")) == ["adopted"]


def test_a_recurring_pattern_goes_on_gathering_and_can_be_marked_normal():
    moments = played("novelty")
    before, after = (moments[title].find("pattern", pattern="price 499") for title in ("opened", "both go on"))
    assert after["anomalies"] > before["anomalies"]
    assert "pattern" not in moments["both go on"].paged() | moments["the drift lasts"].paged()


def test_a_drift_under_way_is_adopted():
    moments = played("novelty")
    assert verdicts(moments["the drift lasts"].find("drift", drift="everyone")) == ["adopted"]
    assert "drift" not in moments["the new normal"].paged()


def test_labels_join_the_events_that_were_waiting():
    for title, step in recording("labels")["steps"].items():
        assert cut_to(played("labels")[title].labels, step["labels"]) == step["labels"], title


def test_supervised_models_are_still_fitted():
    moments = played("labels")
    assert not [watch for watch, status in moments["opened"].status.items() if status["awaits_labels"]]
    assert {"supervised", "supervised by host"} <= moments["like the labelled ones"].paged()


class Restored:
    """A live monitor's surroundings, as the release left them. Only the addresses differ."""

    def __init__(self, recorded, folder, servers):
        config, self.folder, self.lines = recorded["config"], folder, {"events": 0, "labels": 0}
        self.webhook, self.alertmanager = servers.enter_context(Receiver()), servers.enter_context(Receiver())
        self.redis = servers.enter_context(Redis(folder / "redis")) if config["state"] == "PLACE" else None
        broker = servers.enter_context(Broker(folder / "broker")) if "shard_by" in config else None
        self.topic = broker and Topic(broker.address, "payments", 2)
        addresses = {"WEBHOOK": self.webhook, "ALERTMANAGER": self.alertmanager, "TOPIC": self.topic}
        text = json.dumps(config).replace("PLACE", self.redis.url if self.redis else str(folder))
        self.settings = json.loads(re.sub("|".join(addresses), lambda word: addresses[word[0]].url, text))
        self.add(recorded["inputs"])
        for name, content in recorded["state"].items():
            self._put_back(name, content)

    def add(self, inputs):
        for name, lines in inputs.items():
            if self.topic and name == "events":
                self.topic.produce((int(json.loads(line)["card"][1:]) % 2, line.encode()) for line in lines)
            elif self.redis:
                with self.redis.client.pipeline() as pipeline:
                    for number, line in enumerate(lines, self.lines[name] + 1):
                        pipeline.xadd(name, {"event": line}, f"{number}-0")
                    pipeline.execute()
            else:
                with (self.folder / name).open("a") as file:
                    file.writelines(f"{line}\n" for line in lines)
            self.lines[name] += len(lines)

    def _put_back(self, name, content):
        match content:
            case ["string", value]:
                self.redis.client.set(name, value)
            case ["list", values]:
                self.redis.client.rpush(name, *values)
            case ["set", values]:
                self.redis.client.sadd(name, *values)
            case _:
                (self.folder / "state").mkdir(exist_ok=True)
                (self.folder / "state" / name).write_bytes(content)


def told(deliveries):
    """How many updates an incident has depends on its scores, so repeats do not count."""
    return {(each["id"], each["status"]) for each in deliveries}


def life(incident):
    """What does not depend on scores."""
    return {key: incident[key] for key in ("watch", "entity", "status", "opened", "ended", "position", "verdicts")}


@pytest.mark.parametrize("name", LIVE)
def test_a_live_monitor_goes_on(name, tmp_path):
    recorded = recording(name)
    with ExitStack() as servers:
        around = Restored(recorded, tmp_path, servers)
        run, deliveries = servers.enter_context(Running(tmp_path, around.settings)), around.webhook.bodies

        def get(path):
            return urllib3.request("GET", f"http://{run.address}{path}")

        def assert_delivered_and_listed(owed, incidents):
            run.until(lambda: told(deliveries) >= told(owed))
            run.reach(around.lines["events"])
            assert told(deliveries) == told(owed)
            listed = by_id(get("/api/incidents").json()["incidents"])
            assert {key: life(each) for key, each in listed.items()} == {each["id"]: life(each) for each in incidents}
            return listed

        # The outbox, the verdicts and the own alert are there, and nothing that was delivered is sent again.
        listed = assert_delivered_and_listed(recorded["owed"], recorded["found"])
        assert not re.search("first start|starts learning again|WARNING|ERROR", run.log)
        resolved = next(each for each in recorded["found"] if each["entity"] == {"card": "c1"})
        assert cut_to(listed[resolved["id"]], resolved) == resolved
        page = get(f"/incidents/{resolved['id']}").data.decode()
        (chart,) = charts_in(page)
        drawn = [
            (f"{local(time, UTC):%d %b %H:%M:%S}", value) for time, value in zip(chart.time, chart.value, strict=True)
        ]
        released = sorted(dot.rpartition(": ") for dot in recorded["chart"])
        assert drawn == [(time, float(value.replace(",", ""))) for time, _, value in released]

        # A label joins an event that was waiting, and no earlier label is read again.
        around.add({"labels": recorded["next_inputs"]["labels"]})
        run.until(lambda: run.metric("labels_total") == (2 if around.topic else 1))
        assert run.metric("labels_total", outcome="joined") == 1

        # The open window pages, what was firing resolves, and so does the own alert, whose field now appears.
        around.add({"events": recorded["next_inputs"]["events"]})
        assert_delivered_and_listed(recorded["owed"] + recorded["next_delivered"], recorded["next_found"])

        # Alertmanager knows an alert by its labels.
        labels = {alert["labels"]["incident"]: alert["labels"] for body in around.alertmanager.bodies for alert in body}
        firing = {each["id"] for each in recorded["found"] if each["status"] == "firing"}
        released = {alert["labels"]["incident"]: alert["labels"] for alert in recorded["alertmanager"]}
        assert released.keys() & firing
        assert all(labels[incident] == released[incident] for incident in released.keys() & firing)
        assert run.stop() == 0
