"""State that a release stored opens whole, and the monitor goes on from it.

`released/` has a folder for each format, whose `record.py` made the recordings by running the release, and says what
each holds. A test runs on every format that has a recording of its name. These tests keep close to what users can do,
so that they hold whatever becomes of the code. Only one asks for the release's very scores.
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
from streamdetect.state.migrations import FORMAT
from streamdetect.text import local
from tests.detectors.scenarios import scenario_for
from tests.service.running import Running
from tests.state.restored import Restored
from tests.web.reading import charts_in

FOLDER = Path(__file__).parent / "released"
SAVED = ["methods", "added_methods", "windows", "incidents", "adoptions", "novelty", "labels", "untimed", "rules"]
LIVE = ["stopped_directory", "killed_directory", "killed_redis", "kafka_shards"]
COUNTS = ["name", "entities", "evicted", "warming_up", "firing", "opened", "adopted", "anomalous", "outcomes"]
# The watches whose raw scores are still the release's, and which do not refit their calibration in the recording.
# In a recording that is not listed, that is all of them.
UNCHANGED = {
    "1/methods": [
        *(method + by for method in ("zscore", "mad", "iqr", "grubbs") for by in ("", " by host")),
        *(method + by for method in ("rare", "compression", "markov") for by in ("", " by host")),
        *("mahalanobis", "angle", "isolation_forest", "one_class_svm", "ocnn", "pca", "robust_pca"),
        *("autoencoder", "regression", "rare with peers"),
        *("travel", "cube", "region", "dense_subgraph", "subgraph"),
    ],
    "1/incidents": ["ring"],
    "1/adoptions": ["ring"],
    "1/labels": ["supervised", "devnet", "semi_supervised"],
    **{f"1/{name}": [] for name in ("windows", "novelty", "untimed")},
}
# These train by many steps of BLAS, whose rounding differs from one processor to another, and adds up.
BY_PROCESSOR = {"autoencoder", "autoencoder by host", "embedding", "convolution", "recurrent", "graph"}
BY_PROCESSOR |= {"ocnn", "one_class_svm", "devnet", "semi_supervised"}


def named(*names):
    """The recordings with these names, each as FORMAT/NAME."""
    return [f"{path.parent.name}/{name}" for name in names for path in sorted(FOLDER.glob(f"*/{name}.xz"))]


def on(*names):
    return pytest.mark.parametrize("name", named(*names))


@cache
def recording(name):
    return msgspec.msgpack.decode(lzma.decompress((FOLDER / f"{name}.xz").read_bytes()))


def opened_from(name, saved):
    """A table's file is not recorded, so it has to come from the state."""
    return Monitor.from_config(recording(name)["config"], saved, keep_tables=True)


def plain(value):
    return msgspec.json.decode(msgspec.json.encode(value))


SHOWN_ID = re.compile(rb"; id e\d+")  # which 0.1.0 did not put in a summary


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
    monitor = opened_from(name, saved)
    assert (monitor.restarted, monitor.added, monitor.leftovers) == ([], [], [])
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
    found = {}
    for path in filter(Path.is_file, FOLDER.glob("*/*")):
        found.setdefault(path.parent.name, {})[path.name] = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    assert found == json.loads((FOLDER / "checksums.json").read_text())


def test_every_earlier_format_is_recorded_and_every_recording_is_tested():
    assert all(f"{number}/methods" in named("methods") for number in range(1, FORMAT))
    assert {path.stem for path in FOLDER.glob("*/*.xz")} == {*SAVED, *LIVE, "young", "prometheus"}


@on(*SAVED)
def test_incidents_verdicts_and_counts_are_as_they_were(name):
    opened, found = played(name)["opened"], plain(recording(name)["found"])
    assert cut_to(opened.incidents, found["incidents"]) == found["incidents"]
    assert cut_to(opened.labels, found["labels"]) == found["labels"]
    counts = {watch["name"]: {key: watch[key] for key in COUNTS} for watch in found["status"]}
    assert cut_to(opened.status, counts) == counts


@pytest.mark.parametrize("name", [name for name in named(*SAVED) if UNCHANGED.get(name) != []])
def test_scores_and_changes_are_exactly_the_releases(name):
    """The one test here that a change of scoring may narrow, to the watches that it leaves alone."""
    watches = UNCHANGED.get(name) or watches_of(name) - BY_PROCESSOR
    to_five_digits = msgspec.json.Decoder(float_hook=lambda text: f"{float(text):.5g}").decode
    for title, step in recording(name)["steps"].items():
        moment = played(name)[title]
        for watch in watches if step["scores"] else ():
            released = np.frombuffer(step["scores"][watch], "<f4")
            np.testing.assert_allclose(moment.scores[watch], released, 1e-6, 1e-6, err_msg=f"{title}: {watch}")
        changes, released = (
            msgspec.json.encode([change for change in given if change["incident"]["watch"] in watches])
            for given in (moment.changes, step["changes"])
        )
        changes = to_five_digits(SHOWN_ID.sub(b"", changes) if name.startswith("1/") else changes)
        assert cut_to(changes, to_five_digits(released)) == to_five_digits(released), title


@on(*SAVED)
def test_saving_in_todays_format_loses_nothing(name):
    for title, again in play(name, opened_from(name, recording(name)["saved"]).save()).items():
        np.testing.assert_equal(again, played(name)[title], title)


@on(*SAVED)
def test_what_the_release_scored_is_scored_without_warming_up_again(name):
    for title, step in recording(name)["steps"].items():
        moment = played(name)[title]
        assert not [watch for watch, status in moment.status.items() if status["warming_up"]], title
        for watch, scores in step["scores"].items():
            was_scored = ~np.isnan(np.frombuffer(scores, "<f4"))
            assert not np.isnan(moment.scores[watch][was_scored]).any(), (title, watch)


@on("methods", "added_methods", "untimed")
def test_a_gross_anomaly_pages_and_ordinary_events_do_not(name):
    assert played(name)["ordinary"].paged() == set()
    assert played(name)["gross"].paged() == watches_of(name)


@pytest.mark.parametrize(("name", "method"), [(name, method) for name in named("young") for method in recording(name)])
def test_a_young_watch_goes_on(name, method):
    config, saved = recording(name)[method]
    monitor = Monitor.from_config(config, saved)
    assert (monitor.events, monitor.restarted) == (200, [])
    assert np.isfinite(monitor.process(scenario_for(method).ordinary(600, 1, 200)).score[-50:]).all()


@on("untimed")
def test_series_still_finds_a_small_lasting_shift(name):
    """No one value is unusual, so this needs what was learned about their running means."""
    monitor = opened_from(name, recording(name)["saved"])
    x = np.random.default_rng(2).normal(100, 11, 400) + 28 * (np.arange(400) >= 300)
    scores = monitor.process({"x": x}).scores["x"]
    assert scores[:300].max() < 4 < 5 < scores[300:].max()


class Values(list):
    """The value of each observation of a watch, whatever its score."""

    def observe(self, observed, scores, anomalous):
        self.extend(observed.observations.values[:, 0].tolist())


def peaks(incidents):
    return {(each["watch"], *each["entity"].values()): each["evidence"]["fields"][0]["observed"] for each in incidents}


@on("windows")
def test_open_windows_keep_their_events(name):
    """Most of each burst came before the save. So did the last reading of the counter, and the start of the gap."""
    recorded = recording(name)
    monitor = Monitor.from_config(recorded["config"], recorded["saved"])
    seen = {watch: Values() for watch in monitor.watches}
    for watch, values in seen.items():
        monitor.watches[watch].subscribe(values)
    before = peaks(plain(monitor.incidents()))
    for step in recorded["steps"].values():
        getattr(monitor, step["call"])(*step["arguments"])

    released = peaks(change["incident"] for step in recorded["steps"].values() for change in step["changes"])
    assert {watch for watch, *_ in released} == watches_of(name)
    assert released.keys() <= peaks(plain(monitor.incidents())).keys()
    for key, value in released.items():
        assert pytest.approx(value) in [before.get(key), *seen[key[0]]], key


@on("incidents")
def test_firing_incidents_go_on_and_resolve_under_their_ids(name):
    moments = played(name)
    before, after = (moments[title].find("amount", card="c4") for title in ("opened", "the anomalies go on"))
    assert (after["id"], after["status"], before["anomalies"], after["anomalies"]) == (before["id"], "firing", 1, 2)
    firing = {each["id"] for each in moments["opened"].incidents if each["status"] == "firing"}
    hour = moments["an ordinary hour"]
    assert firing <= {change["incident"]["id"] for change in hour.changes if change["kind"] == "resolved"}
    assert hour.opened() == set()


@on("incidents")
def test_anomalies_before_the_save_count_towards_min_count_and_for(name):
    assert played(name)["the anomalies go on"].opened() == {("third", "h0"), ("lasting", "h1")}


@on("incidents")
def test_a_storm_still_knows_its_members(name):
    moments = played(name)
    storm, _ = recording(name)["steps"]["the storm is marked real"]["arguments"]
    members = {each["id"] for each in moments["opened"].incidents if each["storm"] == storm}
    marked = [each for each in moments["the storm is marked real"].incidents if each["watch"] == "storm"]
    assert len(members) >= 20
    assert {each["id"] for each in marked if verdicts(each) == ["real"]} == {storm, *members}


@on("incidents")
def test_what_was_marked_normal_stays_quiet_until_that_is_undone(name):
    """Card c2 and the ring were marked normal. So was c3, but that was undone."""
    assert played(name)["the same again"].opened() == {("amount", "c1"), ("amount", "c3")}
    assert played(name)["the same after undoing"].opened() == {("amount", "c2")}


@on("adoptions")
def test_what_was_adopted_is_normal_until_that_is_undone(name):
    moments, adopted = played(name), watches_of(name) - {"not yet"}
    assert moments["the new normal"].opened() == set()
    for watch in adopted:
        [incident] = recording(name)["steps"][f"undo {watch}"]["arguments"]
        assert verdicts(by_id(moments[f"undo {watch}"].incidents)[incident]) == ["adopted", "undone"]
    assert moments["after undoing"].paged() == adopted


@on("adoptions")
def test_time_before_the_save_counts_towards_adoption(name):
    assert verdicts(played(name)["the new normal"].find("not yet", host="h2")) == ["adopted"]


@on("novelty")
def test_a_recurring_pattern_goes_on_gathering_and_can_be_marked_normal(name):
    moments = played(name)
    before, after = (moments[title].find("pattern", pattern="price 499") for title in ("opened", "both go on"))
    assert after["anomalies"] > before["anomalies"]
    assert "pattern" not in moments["both go on"].paged() | moments["the drift lasts"].paged()


@on("novelty")
def test_a_drift_under_way_is_adopted(name):
    moments = played(name)
    assert verdicts(moments["the drift lasts"].find("drift", drift="everyone")) == ["adopted"]
    assert "drift" not in moments["the new normal"].paged()


@on("labels")
def test_labels_join_the_events_that_were_waiting(name):
    for title, step in recording(name)["steps"].items():
        assert cut_to(played(name)[title].labels, step["labels"]) == step["labels"], title


@on("labels")
def test_supervised_models_are_still_fitted(name):
    moments = played(name)
    assert not [watch for watch, status in moments["opened"].status.items() if status["awaits_labels"]]
    assert {"supervised", "supervised by host"} <= moments["like the labelled ones"].paged()


@on("rules")
def test_rules_remember_their_table_and_what_they_saw_and_muted(name):
    """Card 1 had been abroad, 3 was firing, 4 is at a trusted shop, 5's event is a duplicate, and 6 is muted."""
    before, after = played(name)["opened"], played(name)["it goes on"]
    cards = {(watch, entity[:7]) for watch, entity in after.opened() if watch != "load"}
    assert cards == {("new", "...0002"), ("limit", "...0007"), ("velocity", "...0060")}
    [first], [again] = (
        [each for each in moment.incidents if each["entity"].get("card", "").startswith("...0003")]
        for moment in (before, after)
    )
    assert (again["id"], again["entity"], again["anomalies"]) == (first["id"], first["entity"], 2)
    [burst] = [each for each in after.incidents if each["watch"] == "velocity"]
    assert "s3 (\N{MULTIPLICATION SIGN}8)" in burst["summary"]


@on("rules")
def test_a_group_takes_new_members_and_a_verdict_and_resolves(name):
    leader = played(name)["opened"].find("load", host="h0")["id"]
    marked = played(name)["the group is marked real"]
    for member in (marked.find("heat", host="h1"), marked.find("load", host="h1")):
        assert (member["group"], verdicts(member)) == (leader, ["real"])
    assert {each["status"] for each in played(name)["all resolve"].incidents} == {"resolved"}


def told(deliveries):
    """How many updates an incident has depends on its scores, so repeats do not count."""
    return {(each["id"], each["status"]) for each in deliveries}


def life(incident):
    """What does not depend on scores."""
    return {key: incident[key] for key in ("watch", "entity", "status", "opened", "ended", "position", "verdicts")}


@on(*LIVE)
def test_a_live_monitor_goes_on(name, tmp_path, monkeypatch):
    recorded = recording(name)
    monkeypatch.chdir(tmp_path)
    with ExitStack() as servers:
        around = Restored(recorded, tmp_path, servers)
        run, deliveries = servers.enter_context(Running(tmp_path, around.settings)), around.webhook.bodies

        def get(path):
            return urllib3.request("GET", f"http://{run.address}{path}")

        def assert_delivered_and_listed(owed, incidents):
            run.until(lambda: told(deliveries) >= told(owed))
            run.reach(around.events)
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

        # The scores that were unsent are written, and none that was sent before the checkpoint.
        if owed := recorded.get("owed_scores"):
            run.until(lambda: len(around.written_scores()) >= len(owed))
            assert [each["id"] for each in around.written_scores()] == owed

        # A label joins an event that was waiting, and no earlier label is read again.
        around.add({"labels": recorded["next_inputs"]["labels"]})
        run.until(lambda: run.metric("labels_total") == (2 if around.topic else 1))
        assert run.metric("labels_total", outcome="joined") == 1

        # The open window pages, what was firing resolves, and so does the own alert, whose field now appears.
        around.add({file: lines for file, lines in recorded["next_inputs"].items() if file != "labels"})
        assert_delivered_and_listed(recorded["owed"] + recorded["next_delivered"], recorded["next_found"])

        # Alertmanager knows an alert by its labels.
        labels = {alert["labels"]["incident"]: alert["labels"] for body in around.alertmanager.bodies for alert in body}
        firing = {each["id"] for each in recorded["found"] if each["status"] == "firing"}
        released = {alert["labels"]["incident"]: alert["labels"] for alert in recorded["alertmanager"]}
        assert released.keys() & firing
        assert all(labels[incident] == released[incident] for incident in released.keys() & firing)
        assert run.stop() == 0


@on("prometheus")
def test_prometheus_is_read_on_from_the_next_step(name, tmp_path):
    recorded = recording(name)
    with ExitStack() as servers:
        around = Restored(recorded, tmp_path, servers)
        run = servers.enter_context(Running(tmp_path, around.reading_until(recorded["next_until"])))
        run.reach(recorded["next_events"])
        listed = urllib3.request("GET", f"http://{run.address}/api/incidents").json()["incidents"]
        assert {each["id"]: life(each) for each in listed} == {
            each["id"]: life(each) for each in recorded["next_found"]
        }
        assert not re.search("first start|starts learning again|WARNING|ERROR", run.log)
