"""Made the recordings in this folder, of what release 0.1.0 stores. Neither they nor this script ever change.

It must be run on commit 7367fd8, whose test servers it borrows, with redis-server on the PATH:

    PYTHONPATH=CHECKOUT_OF_7367fd8 python -P record.py FOLDER [NAME ...]

Each recording is MessagePack, compressed with xz. It holds a config, the stored state, the input that follows, and what
the release did with that input after opening the state. Scores are little-endian 32-bit floats.

`young.xz` is older than this script: for each method, a config and the `Monitor.save()` bytes after 200 events.
"""

import json
import lzma
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import numpy as np
import urllib3

import streamdetect
from streamdetect import Monitor
from tests.servers import Broker, Receiver, Redis, Topic
from tests.service.running import Running

START = 1_700_006_400.0  # midnight, UTC
STRICT = "1/500w"  # a budget under which ordinary events open nothing by chance
SMALL = {"sample": 256}
RING = {"method": "dense_subgraph", "categories": ["payer", "payee"], "params": {"parties": 1024, "pairs": 2048}}

PER_FIELD = ["baseline", "zscore", "mad", "iqr", "grubbs", "series"]
SAMPLE_FITTED = [
    *("ensemble", "mahalanobis", "mixture", "histogram", "kde", "distance", "knn", "hilout", "lof", "angle", "dbscan"),
    *("optics", "denclue", "cluster", "isolation_forest", "one_class_svm", "ocnn", "pca", "robust_pca", "autoencoder"),
    *("embedding", "exception", "subspace", "river.anomaly.GaussianScorer", "river.anomaly.HalfSpaceTrees"),
    *("river.anomaly.LODA", "river.anomaly.OneClassSVM", "river.anomaly.StandardAbsoluteDeviation"),
]
SUPERVISED = ["supervised", "devnet", "semi_supervised"]


def names(prefix, numbers):
    return np.array([f"{prefix}{number}" for number in numbers], object)


def stream(size, every):
    """Ordinary events, `every` seconds apart, with columns for every kind of method."""
    random, row = np.random.default_rng(0), np.arange(size)
    shared, kind, host = random.normal(size=size), random.integers(0, 3, size), row % 6
    card = random.integers(0, 100, size)
    return {
        "ts": START + every * row,
        "id": names("e", row),
        "host": names("h", host),
        "rack": names("r", host // 2),
        "site": names("s", host // 4),
        "card": names("c", card),
        "x": np.round(100 + 10 * (shared + 0.5 * random.normal(size=size)), 1),
        "y": np.round(50 + 2 * (shared + 0.5 * random.normal(size=size)), 1),
        "amount": np.round(random.lognormal(3, 0.2, 100)[card] * random.lognormal(0, 0.2, size), 2),
        "colour": np.array(["red", "green", "blue"], object)[kind],
        "side": np.array(["north", "south", "east"], object)[kind],
        "status": random.choice(np.array(["ok", "moved", "denied", "failed"], object), size, p=[0.5, 0.3, 0.1, 0.1]),
        "lat": np.round(random.uniform(9.8, 10.2, size), 3),
        "lon": np.round(random.uniform(-0.2, 0.2, size), 3),
        "payer": names("p", random.integers(0, 300, size)),
        "payee": names("p", random.integers(0, 300, size)),
    }


def plant_ring(events, rows):
    turn = np.arange(len(rows))
    events["payer"][rows], events["payee"][rows] = names("p", turn % 4), names("p", (turn + 1 + turn // 4 % 3) % 4)


def view(monitor):
    return msgspec.to_builtins(
        {"incidents": monitor.incidents(), "status": monitor.status(), "labels": monitor.label_status()}
    )


def verdicts(incident):
    return [verdict["kind"] for verdict in incident["verdicts"]]


class Saved:
    """A monitor that is taught, then saved and opened again. From then on each call is recorded, under a name."""

    def __init__(self, config, events):
        self.config, self.events, self.read = config, events, 0
        self.monitor = Monitor.from_config(config)

    def until(self, row):
        """The next events, with only the columns that the config names."""
        rows, self.read, words = slice(self.read, row), row, re.findall(r"\w+", json.dumps(self.config))
        return {name: values[rows].tolist() for name, values in self.events.items() if name in words}

    def learn(self, row):
        self.monitor.process(self.until(row))

    def find(self, watch, **entity):
        [incident] = [each for each in self.monitor.incidents() if (each.watch, each.entity) == (watch, entity)]
        return incident

    def save(self):
        saved = self.monitor.save()
        self.monitor = Monitor.from_config(self.config, saved)
        self.recording = {"config": self.config, "saved": saved, "found": view(self.monitor), "steps": {}}
        assert not [each.name for each in self.monitor.status() if each.warming_up]

    def step(self, name, call, *arguments):
        """Returns the watches that opened an incident."""
        result = getattr(self.monitor, call)(*arguments)
        changes = result.changes if result else []
        self.recording["steps"][name] = {
            "call": call,
            "arguments": arguments,
            "scores": {watch: each.astype("<f4").tobytes() for watch, each in result.scores.items()} if result else {},
            "changes": msgspec.to_builtins(changes),
            "labels": msgspec.to_builtins(self.monitor.label_status()),
        }
        return {change.incident.watch for change in changes if change.kind == "opened"}

    def go_on(self, name, row):
        return self.step(name, "process", self.until(row))


def same(actual, expected):
    assert actual == expected, (actual - expected, expected - actual) if isinstance(actual, set) else (actual, expected)


def methods():
    """Every method that needs no labels, after 5,010 events."""
    two, by_host, hourly = {"fields": ["x", "y"]}, {"by": ["host"]}, {"window": "1h", "budget": "1/20w"}
    rarely = {"budget": "1/2d"}  # a few thousand events cannot show that a category is rarer than this allows
    watches = dict.fromkeys(PER_FIELD, two) | {method: two | {"params": SMALL} for method in SAMPLE_FITTED}
    watches |= {
        "ensemble": two,
        "rare": {"categories": ["colour"]} | rarely,
        "compression": {"categories": ["colour", "side"]} | rarely,
        "markov": {"categories": ["colour"]} | rarely,
        "mixed": two | {"categories": ["colour"]},
        "regression": {"fields": ["x"], "context": ["y"]},
        "context_mixture": {"fields": ["x"], "context": ["y"], "params": SMALL},
        "subsequence": {"fields": ["wave"], "budget": "1/w", "params": {"history": 512}},
        "segment": {"fields": ["x"]},
    }
    watches = {method: watch | {"method": method} for method, watch in watches.items()}
    alike = set(SAMPLE_FITTED) - {"ensemble", "lof", "pca", "autoencoder"}  # `young.xz` has the others with `by`
    watches |= {f"{method} by host": watch | by_host for method, watch in watches.items() if method not in alike}
    peers = {"by": ["host"], "peers": ["site", "rack"]}
    watches |= {
        "travel": {"method": "travel", "fields": ["lat", "far"]} | by_host,
        "cube": {"method": "cube", "categories": ["colour", "side"]} | hourly,
        "chi_square": {"method": "chi_square", "categories": ["status"]} | hourly,
        "region": {"method": "region", "fields": ["lat", "lon"], "params": {"cells": 2048}} | hourly,
        "dense_subgraph": RING | hourly,
        "subgraph": RING | hourly | {"method": "subgraph", "params": {"parties": 1024, "edges": 2048}},
        "per_entity": two | by_host | {"method": "knn", "params": SMALL | {"per_entity": True}},
        "baseline with peers": {"fields": ["x"]} | peers,
        "series with peers": {"fields": ["x"], "method": "series"} | peers,
        "series without seasons": {"fields": ["x"], "params": {"seasons": False}},
        "rare with peers": {"categories": ["colour"]} | peers | rarely,
        "baseline against peers": {"fields": ["x"], "against": "peers"} | peers,
        "ensemble against peers": two | {"against": "peers", "params": SMALL} | peers,
        "upward": {"fields": ["amount"], "by": ["card"], "direction": "up"},
        "chained": {"fields": ["score(baseline)"], "method": "baseline", "budget": "1/w"},
    }
    watches = {name.removeprefix("river.anomaly."): {"budget": STRICT} | watch for name, watch in watches.items()}

    events, random, gross = stream(5340, 60), np.random.default_rng(1), np.arange(5220, 5280)
    events["far"] = events["lon"].copy()
    events["wave"] = np.round(100 + 20 * np.sin(np.arange(5340) * np.pi / 24) + random.normal(size=5340), 1)
    events["x"][gross] += np.round(30_000 * random.uniform(1, 2, 60))
    events["amount"][gross[0]] *= 1000
    events["wave"][gross] += np.round(3000 * random.uniform(-1, 1, 60))
    events["colour"][gross], events["side"][gross], events["status"][gross] = "red", "south", "failed"
    events["colour"][gross[:6]] = names("violet", range(6))
    events["lat"][gross], events["lon"][gross], events["far"][gross] = 10.13, 0.13, 170
    plant_ring(events, gross)

    saved = Saved({"time": "ts", "watches": watches}, events)
    saved.learn(5010)
    saved.save()
    held = {each.method for each in saved.monitor.status()} | set(SUPERVISED)
    same(held, set(msgspec.msgpack.decode(lzma.decompress(Path(__file__).with_name("young.xz").read_bytes()))))
    same(saved.go_on("ordinary", 5220), set())
    same(saved.go_on("gross", 5340), set(watches))
    return saved.recording


def windows():
    """Saved in the middle of a burst, which is in open windows of every aggregate."""
    tumbling = {"window": "5m", "by": ["host"]}
    aggregates = ["count()", "sum(x)", "distinct(card)", "max(x)", "mean(x)", "cv(x)", "p50(x)", "p95(x)", "p99(x)"]
    watches = {each.partition("(")[0]: {"fields": [each]} | tumbling for each in [*aggregates, "min(y)"]}
    watches |= {
        "sliding": {"fields": ["sum(x)"], "window": "15m", "step": "5m", "by": ["host"], "peers": ["rack"]},
        "everyone": {"fields": ["count()"], "window": "5m"},
        "gap": {"fields": ["gap"], "by": ["host"], "direction": "up", "where": "host == 'h5'"},
        "counter": {"fields": ["counter_rate(total)"], "by": ["host"], "where": "host == 'h4'", "direction": "up"},
    }
    events, random = stream(22_000, 5), np.random.default_rng(1)
    events["ts"] += np.round(random.uniform(0, 4, 22_000), 1)
    events["total"] = np.cumsum(random.poisson(100, 22_000)) + 10**7 * (np.arange(22_000) >= 21_390)
    # Host h1 gets more different cards and values than a window counts exactly. Host h2 stays within that.
    bursts = [(21_385, "h1", 4500), (21_387, "h2", 200), (21_395, "h1", 50), (21_397, "h2", 50)]
    for row, host, size in reversed(bursts):
        burst = {name: np.repeat(values[row], size) for name, values in events.items()}
        burst["host"], burst["rack"] = np.repeat(host, size), np.repeat(f"r{int(host[1]) // 2}", size)
        burst["card"] = names(f"stolen{row}-", range(size))
        if row < 21_390:
            burst["x"], burst["y"] = 1000.0 + np.arange(size) ** 2 * (1e6 / size**2) // 1, np.repeat(-900.0, size)
        events = {name: np.insert(values, row, burst[name]) for name, values in events.items()}
    cut = 21_390 + 4700
    is_silent = (events["host"] == "h5") & (np.abs(np.arange(len(events["ts"])) - cut + 2400) < 2500)
    cut -= int(is_silent[:cut].sum())
    events = {name: values[~is_silent] for name, values in events.items()}

    saved = Saved({"time": "ts", "budget": "1/5w", "watches": watches}, events)
    saved.learn(cut)
    saved.save()
    before = {each.watch for each in saved.monitor.firing()}
    assert {"count", "distinct", "sliding"} <= before
    assert not {"mean", "p50", "p99", "gap", "counter"} & before
    same(saved.go_on("the windows close", cut + 200) | before, set(watches))
    same(saved.go_on("the incidents resolve", len(events["ts"])), set())
    assert not {each.watch for each in saved.monitor.firing()} & before
    return saved.recording


def incidents():
    """Incidents that fire, have resolved or are about to open, two storms, and each kind of verdict."""
    by_card = {"fields": ["amount"], "by": ["card"], "resolve_after": "1h", "budget": STRICT}
    watches = {
        "amount": by_card | {"severity": "critical", "runbook": "https://example.com/amount"},
        "storm": by_card | {"fields": ["fee"]},
        "third": {"fields": ["x"], "by": ["host"], "min_count": 3, "resolve_after": "1h", "budget": STRICT},
        "lasting": {"fields": ["y"], "by": ["host"], "for": "10m", "budget": STRICT},
        "ring": RING | {"window": "10m", "budget": "1/20w"},
    }
    events = stream(6700, 10)
    events["fee"] = events["amount"].copy()

    def pay(row, card, amount=5000.0):
        events["card"][row], events["amount"][row] = card, amount

    for row, card in [(5000, "c1"), (5010, "c2"), (5020, "c3"), (5950, "c4"), (5960, "c5")]:
        pay(row, card)
    for start in (5100, 5940):
        events["fee"][start : start + 40] *= 300
    events["x"][[5982, 5988, 6000]] = 30_000
    events["y"][5959:6030:6] = 30_000
    plant_ring(events, np.arange(5400, 5460))
    plant_ring(events, np.arange(6600, 6660))
    pay(6001, "c4")
    for row, card in enumerate(["c1", "c2", "c3"], 6600):
        pay(row, card)
    pay(6680, "c2")

    saved = Saved({"name": "shop", "time": "ts", "watches": watches}, events)
    saved.learn(6000)
    marks = {"c2": "normal", "c3": "normal", "c5": "real"}
    for card, verdict in marks.items():
        saved.monitor.mark(saved.find("amount", card=card).id, verdict, by="Zoë <night shift>")
    saved.monitor.undo(saved.find("amount", card="c3").id, by="day shift")
    saved.monitor.mark(saved.find("ring").id, "normal")
    saved.save()
    found = saved.recording["found"]["incidents"]
    same(
        {(each["entity"]["card"], each["status"], *verdicts(each)) for each in found if each["watch"] == "amount"},
        {
            *(("c1", "resolved"), ("c2", "resolved", "normal"), ("c3", "resolved", "normal", "undone")),
            *(("c4", "firing"), ("c5", "firing", "real")),
        },
    )
    storms = [each for each in found if each["watch"] == "storm" and not each["entity"]]
    same([each["status"] for each in storms], ["resolved", "firing"])
    assert all(sum(each["storm"] == storm["id"] for each in found) >= 20 for storm in storms)
    normal = saved.find("amount", card="c2").id
    same(saved.go_on("the anomalies go on", 6060), {"third", "lasting"})
    saved.step("the storm is marked real", "mark", storms[1]["id"], "real")
    same(saved.go_on("an ordinary hour", 6600), set())
    assert not saved.monitor.firing()
    same(saved.go_on("the same again", 6670), {"amount"})
    same(saved.find("amount", card="c2").id, normal)
    saved.step("normal is undone", "undo", normal)
    same(saved.go_on("the same after undoing", 6700), {"amount"})
    return saved.recording


def adoptions():
    """Adoptions that can still be undone, of an entity, a whole watch and a ring, and one that is not yet due."""
    entity = {"fields": ["x"], "by": ["host"]}
    adopted = {
        "baseline by host": entity,
        "series by host": entity | {"method": "series"},
        "mad by host": entity | {"method": "mad"},
        "ensemble by host": entity | {"fields": ["x", "y"], "params": SMALL},
        "per_entity": entity | {"fields": ["x", "y"], "method": "knn", "params": SMALL | {"per_entity": True}},
        "series": {"fields": ["load"]},
        "ensemble": {"fields": ["load", "y"], "params": SMALL},
        "drift": {"fields": ["amount"], "by": ["card"]},
        "ring": RING | {"window": "10m", "budget": "1/20w"},
    }
    watches = adopted | {"not yet": entity | {"fields": ["heat"]}}
    watches = {name: {"adopt_after": "2h", "budget": STRICT} | watch for name, watch in watches.items()}
    events = stream(7500, 10)
    row = np.arange(7500)
    events["load"] = events["x"] + 500 * (row >= 5100)
    events["heat"] = events["x"] + 500 * ((row >= 6300) & (events["host"] == "h2"))
    events["x"] += 500 * ((row >= 5100) & (events["host"] == "h1"))
    events["amount"][5100:] *= 30
    plant_ring(events, row[5100::2])

    saved = Saved({"time": "ts", "watches": watches}, events)
    saved.learn(6660)
    saved.save()
    same({each.name for each in saved.monitor.status() if each.adopted}, set(adopted))
    told = [each for each in saved.recording["found"]["incidents"] if verdicts(each) == ["adopted"]]
    told = {each["watch"]: each["id"] for each in told if not each["storm"]}
    same(set(told), set(adopted))
    same(saved.find("not yet", host="h2").status, "firing")
    same(saved.go_on("the new normal", 7200), set())
    same([each.kind for each in saved.find("not yet", host="h2").verdicts], ["adopted"])
    for watch, incident in told.items():
        saved.step(f"undo {watch}", "undo", incident)
    same(saved.go_on("after undoing", 7500), set(adopted))
    return saved.recording


def novelty():
    """A recurring value that is offered as a pattern, and a drift that is under way."""
    by_card = {"by": ["card"], "adopt_after": "4h", "budget": "1/w"}
    watches = {"pattern": by_card | {"fields": ["price"]}, "drift": by_card | {"fields": ["amount"], "storm": "never"}}
    events = stream(8600, 10)
    events["price"] = events["amount"].copy()
    events["price"][4500::60] = 499.0
    events["amount"][6000:] *= 5

    saved = Saved({"time": "ts", "watches": watches}, events)
    saved.learn(6720)
    saved.save()
    pattern, drift = saved.find("pattern", pattern="price 499"), saved.find("drift", drift="everyone")
    same((pattern.status, drift.status), ("firing", "firing"))
    assert "pattern" not in saved.go_on("both go on", 6900)
    saved.step("the pattern is marked normal", "mark", pattern.id, "normal")
    saved.go_on("the drift lasts", 8000)
    same([each.kind for each in saved.find("drift", drift="everyone").verdicts], ["adopted"])
    same(saved.go_on("the new normal", 8600), set())
    return saved.recording


def labels():
    """Fitted supervised models, events that wait for labels, and labels that wait for their time or their event."""
    taught = {"fields": ["x", "y"], "params": {"sample": 600, "refit_every": 1024}, "budget": "1/w"}
    watches = {method: taught | {"method": method} for method in SUPERVISED}
    watches["supervised"]["statistic_threshold"] = 0.5
    watches["supervised by host"] = watches["supervised"] | {"by": ["host"], "categories": ["colour"]}
    watches["fields"] = {"fields": ["x", "label_count(card over 7d)", "label_share(card over 7d)"], "params": SMALL}
    events = stream(5400, 60)
    fraud = np.r_[np.arange(100, 5000, 50), 5300]
    events["x"][fraud] += 80
    events["x"][5350] += 30_000

    saved = Saved({"time": "ts", "id": "id", "labels": {"wait": "10h"}, "watches": watches}, events)
    for row in range(500, 5001, 500):
        saved.learn(row)
        saved.monitor.label([f"e{each}" for each in fraud if row - 600 <= each < row - 100])
    saved.monitor.label("e4900", at=START + 60 * 5050)
    saved.monitor.label(["e5010", "unknown"], anomalous=False)
    saved.save()
    assert not [each.name for each in saved.monitor.status() if each.awaits_labels]
    before = saved.monitor.label_status()
    assert (before.waiting >= 600, before.scheduled, before.unmatched) == (True, 1, 2), before
    saved.step("a label joins", "label", "e4950")
    saved.step("a label is corrected", "label", "e4850", False)
    saved.step("a label is too late", "label", "e50")
    saved.go_on("ordinary", 5300)
    after = saved.monitor.label_status()
    same((after.joined - before.joined, after.joined_later, after.scheduled), (3, 1, 0))
    assert {"supervised", "supervised by host"} <= saved.go_on("like the labelled ones", 5301)
    saved.go_on("gross", 5400)
    return saved.recording


def untimed():
    """With no `time`, durations count events."""
    events = stream(5400, 1)
    events["amount"][[4500, 4990, 5300]] *= 1000
    watches = {"amount": {"fields": ["amount"], "by": ["card"]}, "x": {"fields": ["x"]}}
    events["x"][5300] *= 1000
    saved = Saved({"budget": "1/1000000", "watches": watches}, events)
    saved.learn(5000)
    saved.save()
    same([each.status for each in saved.monitor.incidents()], ["resolved", "firing"])
    same(saved.go_on("ordinary", 5300), set())
    same(saved.go_on("gross", 5400), set(watches))
    return saved.recording


class Live:
    """`streamdetect run` with a webhook and an Alertmanager. Its input and state are in `folder` or in `redis`.

    With `topic`, events come from that instead, in two shards.
    """

    def __init__(self, folder, webhook, alertmanager, redis, topic):
        self.folder, self.redis, self.topic = folder, redis, topic
        self.inputs, self.lines = {"events": [], "labels": []}, {"events": 0, "labels": 0}
        place = redis.url if redis else folder
        self.config = {
            "name": "shop",
            "source": "PLACE/events",
            "state": "PLACE" if redis else "PLACE/state",
            "checkpoint_every": "1h",
            "time": "ts",
            "id": "id",
            "labels": {"source": "PLACE/labels", "wait": "10h"},
            "budget": STRICT,
            "watches": {
                "amount": {"fields": ["amount"], "by": ["card"], "resolve_after": "2h"},
                "load": {"fields": ["mean(x)"], "window": "10m"},
                "tip": {"fields": ["tip"]},
            },
            "destinations": [{"webhook": "WEBHOOK"}, {"alertmanager": "ALERTMANAGER"}],
        }
        if topic:
            self.config |= {"source": "TOPIC", "shard_by": "card"}
            for watch in self.config["watches"].values():
                watch["by"] = ["card"]
        text = json.dumps(self.config).replace("PLACE", str(place)).replace("TOPIC", topic.url if topic else "")
        self.settings = json.loads(text.replace("WEBHOOK", webhook.url).replace("ALERTMANAGER", alertmanager.url))

    def add(self, name, events):
        if self.topic and name == "events":
            self.inputs[name] += map(json.dumps, events)
            self.topic.produce((int(event["card"][1:]) % 2, event) for event in events)
            return
        for line in map(json.dumps, events):
            self.inputs[name].append(line)
            if self.redis:
                self.redis.client.xadd(name, {"event": line}, f"{len(self.inputs[name])}-0")
            else:
                with (self.folder / name).open("a") as file:
                    file.write(line + "\n")

    def take_inputs(self):
        taken = {name: lines[self.lines[name] :] for name, lines in self.inputs.items()}
        self.lines = {name: len(lines) for name, lines in self.inputs.items()}
        return taken

    def state(self):
        """The directory's files, or Redis's keys, each with its type and content."""
        if not self.redis:
            return {path.name: path.read_bytes() for path in sorted((self.folder / "state").iterdir())}
        client = self.redis.client
        read = {"string": client.get, "list": lambda key: client.lrange(key, 0, -1), "set": client.smembers}
        kinds = {key.decode(): client.type(key).decode() for key in sorted(client.keys("streamdetect:*"))}
        return {key: [kind, read[kind](key)] for key, kind in kinds.items()}


def ask(run, path, body=None):
    response = urllib3.request("POST" if body else "GET", f"http://{run.address}{path}", json=body)
    assert response.status == 200, response.data
    return response.json() if path.startswith("/api") else response.data.decode()


def live(folder, is_killed, redis=None, topic=None):
    """Alerts delivered and undelivered, an own alert, charts and labels. If killed, a journal with a verdict."""
    columns = stream(3600, 60)
    columns["card"] = names("c", np.arange(3600) % 10)
    columns["amount"] = np.round(np.random.default_rng(1).lognormal(3, 0.2, 3600), 2)
    # c1 resolves, and c2 fires, before the webhook fails. c3 opens before the last checkpoint, and c4 and c5 after.
    columns["amount"][[3001, 3202, 3223, 3244, 3245, 3595, 3596]] = 5000
    columns["x"][3250:3255] += 30_000  # in the open window
    keys = ["ts", "id", "card", "amount", "x"]
    events = [dict(zip(keys, row, strict=True)) for row in zip(*(columns[key].tolist() for key in keys), strict=True)]
    events[3300]["tip"] = events[3301]["tip"] = 1
    shards = 2 if topic else 1

    with Receiver() as webhook, Receiver() as alertmanager:
        rig = Live(folder, webhook, alertmanager, redis, topic)

        def listed():
            return ask(run, "/api/incidents")["incidents"]

        def of(card):
            return next(each["id"] for each in listed() if each["entity"] == {"card": card})

        def read(row):
            rig.add("events", events[len(rig.inputs["events"]) : row])
            run.until(lambda: run.metric("state_events") == row)

        def checkpoints():
            return [name for name in rig.state() if "checkpoint" in name]

        rig.add("events", events[:3000])
        rig.add("labels", [{"id": "e2900"}])
        with Running(folder, rig.settings) as run:
            run.until(lambda: run.metric("in_history") == 0 and run.metric("checkpoints_total") == 2 * shards)
            read(3220)
            rig.add("labels", [{"id": "e3001"}])
            run.until(lambda: run.metric("labels_total") == 2 * shards and len(webhook.bodies) == 4)
            run.reach(3220)
            webhook.status = 503
            read(3240)
            ask(run, f"/api/incidents/{of('c2')}/mark", {"verdict": "real", "by": "day shift"})
            run.until(lambda: run.metric("checkpoints_total") == 2 * shards + 1)
            read(3255)
            before, found, normal = checkpoints(), listed(), of("c5")
            chart = ask(run, f"/incidents/{of('c1')}")
            marked = ask(run, f"/api/incidents/{normal}/mark", {"verdict": "normal", "by": "night shift"})
            if not is_killed:
                same(run.stop(), 0)
        recording = {"config": rig.config, "inputs": rig.take_inputs(), "state": rig.state()}
        recording["found"] = [marked if each["id"] == normal else each for each in found]
        recording["chart"] = re.findall(r"<circle .*?<title>(.*?)</title>", chart)
        recording["delivered"], webhook.bodies = webhook.bodies, []
        recording["alertmanager"] = [alert for body in alertmanager.bodies for alert in body]
        assert len(recording["chart"]) > 50
        same(
            {(*each["entity"].values(), each["status"]) for each in recording["delivered"]},
            {("absent_field", "tip", "firing"), ("c1", "firing"), ("c1", "resolved"), ("c2", "firing")},
        )
        if is_killed:
            same(checkpoints(), before)  # a verdict hurries the next checkpoint, so the kill can come too late
            holders = [name for name, content in recording["state"].items() if "night shift" in str(content)]
            assert holders
            assert all("journal" in name for name in holders)

        webhook.status = 200
        with Running(folder, rig.settings) as run:
            run.reach(3255)
            run.until(lambda: (normal, "resolved") in [(each["id"], each["status"]) for each in webhook.bodies])
            run.reach(3255)
            same({each["id"]: each for each in listed()}, {each["id"]: each for each in recording["found"]})
            recording["owed"], webhook.bodies = webhook.bodies, []
            assert {of("c3"), of("c4"), normal} <= {each["id"] for each in recording["owed"]}
            rig.add("labels", [{"id": "e3202"}])
            run.until(lambda: run.metric("labels_total", outcome="joined") == 1)
            read(3600)
            run.until(lambda: run.metric("own_alerts_firing") == 0)
            run.reach(3600)
            recording |= {"next_inputs": rig.take_inputs(), "next_delivered": webhook.bodies, "next_found": listed()}
            assert of("c6") in [each["id"] for each in webhook.bodies]
            assert [each["status"] for each in webhook.bodies if each["id"] == of("c2")][-1] == "resolved"
            assert "load" in [each["watch"] for each in webhook.bodies]
    return recording


def stopped_directory():
    with tempfile.TemporaryDirectory() as folder:
        return live(Path(folder), is_killed=False)


def killed_directory():
    with tempfile.TemporaryDirectory() as folder:
        return live(Path(folder), is_killed=True)


def killed_redis():
    with tempfile.TemporaryDirectory() as folder, Redis(Path(folder) / "redis") as redis:
        return live(Path(folder), is_killed=True, redis=redis)


def kafka_shards():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Redis(folder / "redis") as redis, Broker(folder / "broker") as broker:
            return live(folder, is_killed=False, redis=redis, topic=Topic(broker.address, "payments", 2))


if __name__ == "__main__":
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=Path(streamdetect.__file__).parent, text=True)
    assert commit.startswith("7367fd8"), "run this on commit 7367fd8"
    makers = [methods, windows, incidents, adoptions, novelty, labels, untimed]
    makers += [stopped_directory, killed_directory, killed_redis, kafka_shards]
    makers = {each.__name__: each for each in makers}
    for name in sys.argv[2:] or makers:
        packed = lzma.compress(msgspec.msgpack.encode(makers[name]()), preset=9)
        (Path(sys.argv[1]) / f"{name}.xz").write_bytes(packed)
        print(name, f"{len(packed):,} bytes")
