"""Makes the recordings in this folder, of what format 2 stores. Once that is released, neither they nor this change.

Run it from the root of the commit to be released, with the servers that `scripts/test` needs on the PATH:

    python -m tests.state.released.2.record [NAME ...]

It also rewrites their entry in `../checksums.json`. The recordings are laid out as those of format 1, whose script
makes the ones that have the same names here.
"""

import hashlib
import json
import lzma
import os
import socket
import sys
import tempfile
from contextlib import ExitStack, chdir
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np

from streamdetect import Monitor
from streamdetect.monitor.mutes import HeldMute, Mute
from streamdetect.state.migrations import FORMAT
from tests.detectors.scenarios import VARIANTS, scenario_for
from tests.service.running import Running
from tests.state.restored import Restored
from tests.web.reading import charts_in

first = import_module("tests.state.released.1.record")
START, STRICT, SMALL = first.START, first.STRICT, first.SMALL
Saved, ask, names, same, stream = first.Saved, first.ask, first.names, first.same, first.stream

FOLDER = Path(__file__).parent.resolve()
SHOPS = ["shop,tier", *(f"s{number},{'trusted' if number == 0 else 'usual'}" for number in range(6))]


class Ungrouped(Saved):
    """Format 1's script expects each watch's incidents to stand alone, and `ensemble` to page on a lasting change."""

    def __init__(self, config, events):
        for name, watch in config["watches"].items():
            if name.startswith("ensemble") and "adopt_after" in watch:
                watch["budget"] = "1/50w"
        super().__init__(config | {"group": "never"}, events)


first.Saved = Ungrouped


def card(number):
    return f"4000{number:012}"


def young():
    """For each method or model that format 2 added or rebuilt, a config and the saved bytes after 200 events."""
    recording = {}
    for form in ["baseline", "series", "subgraph", "beacon", "projected_cluster", *VARIANTS]:
        config = {"time": "ts", "watches": {"w": scenario_for(form).watch()}}
        monitor = Monitor.from_config(config)
        monitor.process(scenario_for(form).ordinary(200))
        recording[form] = config, monitor.save()
    return recording


def added_methods():
    """The methods, models and distributions that format 1 did not have. The beacon begins before the save."""
    two, by_host = {"fields": ["x", "y"]}, {"by": ["host"]}
    sequence = two | by_host | {"method": "embedding"}
    holt_winters = {"model": {"river.time_series.HoltWinters": {"alpha": 0.1}}, "memory": 100}
    tree = {"model": "river.tree.HoeffdingTreeRegressor"} | SMALL
    watches = {
        "projected_cluster": two | {"method": "projected_cluster", "params": SMALL},
        "convolution": sequence | {"params": {"encoder": "convolution", "length": 8}},
        "recurrent": sequence | {"params": {"encoder": "recurrent", "length": 8}},
        "graph": {"method": "embedding", "categories": ["payer", "payee"], "window": "1h", "budget": "1/w"},
        "forecaster": {"method": "series", "fields": ["x"], "params": holt_winters},
        "regressor": {"method": "regression", "fields": ["x"], "context": ["y"], "params": tree},
        "beacon": {"method": "beacon", "by": ["caller"], "categories": ["caller"], "statistic_threshold": 8},
        "counts": {"method": "baseline", "fields": ["retries"]} | by_host,
        "zeros": {"method": "baseline", "fields": ["tip"]} | by_host,
        "shares": {"method": "baseline", "fields": ["mean(failed)"], "window": "30m", "budget": "1/5w"},
    }
    watches["graph"]["params"] = {"encoder": "graph"}
    watches = {name: {"budget": STRICT} | watch for name, watch in watches.items()}
    events, random, gross = stream(5340, 60), np.random.default_rng(1), np.arange(5220, 5280)
    events["retries"], events["failed"] = random.poisson(0.3, 5340), (random.random(5340) < 0.05).astype(int)
    events["tip"] = np.round(random.lognormal(1, 0.3, 5340), 2) * (random.random(5340) < 0.3)
    events["caller"] = names("a", random.integers(0, 40, 5340))
    events["caller"][4980::20] = "infected"
    for field in ("x", "retries", "tip"):
        events[field][gross] += random.integers(30_000, 60_000, 60)
    events["failed"][gross] = 1
    first.plant_ring(events, gross)

    saved = Ungrouped({"time": "ts", "watches": watches}, events)
    saved.learn(5010)
    saved.save()
    same(saved.go_on("ordinary", 5100), set())
    same(saved.go_on("gross", 5340), set(watches))
    return saved.recording


def rules():
    """Rules with a table, masked cards, values seen, shown values, ids seen, a mute, and a group that is firing."""
    by_card = {"by": ["card"], "resolve_after": "1h"}
    watches = {
        "limit": by_card | {"rule": "amount > 1000", "where": "lookup(shops, shop, 'tier') != 'trusted'"},
        "new": by_card | {"rule": "first_seen(country)"},
        "velocity": by_card | {"rule": "count() > 12", "window": "10m", "show": ["shop"]},
        "load": {"rule": "x > 1000", "by": ["host"], "resolve_after": "1h"},
        "heat": {"rule": "y > 1000", "by": ["host"], "resolve_after": "1h"},
    }
    config = {"time": "ts", "id": "id", "dedupe": "1h", "sensitive": {"card": "last4"}, "watches": watches}
    config |= {"tables": {"shops": {"file": "shops.csv", "key": "shop"}}, "group": {"by": ["rack"]}}
    Path("shops.csv").write_text("\n".join([*SHOPS, ""]))
    events = stream(2100, 10)
    events["card"] = np.array([card(row % 100) for row in range(2100)], object)
    events["shop"], events["country"] = names("s", 1 + np.arange(2100) % 5), names("home", np.zeros(2100, int))
    events["country"][[1001, 1501]] = "abroad"  # card 1 has been there, and card 2 has not
    events["country"][1502] = "abroad"
    events["card"][1460:1468], events["shop"][1460:1468] = card(60), "s3"  # one window, on both sides of the save
    events["card"][1470:1476], events["shop"][1470:1476] = card(60), "s4"
    events["x"][1458], events["y"][1459], events["x"][1477] = 5000, 5000, 5000  # hosts h0, h1 and h1, of one rack
    events["amount"][[1403, 1503, 1504, 1505, 1506, 1507]] = 5000  # card 3 is firing, and card 7 pages
    events["shop"][1504], events["id"][1505] = "s0", "e1450"  # card 4 is at a trusted shop, and 5 is a duplicate

    saved = Saved(config, events)
    saved.learn(1470)
    muted = {"card": saved.monitor.decoder.anything({"ts": START, "card": card(6)}).column("card").text(0)}
    mute = Mute(Mute.id_of("limit", muted), "limit", muted, "Zoë", "travelling", *["2023-11-15T00:00:00Z"] * 2)
    saved.monitor.mutes[mute.id] = HeldMute(mute, START + 86_400)
    saved.save()
    assert card(3).encode() not in saved.recording["saved"]
    same(saved.go_on("it goes on", 1520), {"limit", "new", "velocity", "load"})
    saved.step("the group is marked real", "mark", saved.find("load", host="h0").id, "real")
    same(saved.go_on("all resolve", 2100), set())
    assert not saved.monitor.firing()
    return saved.recording


def state_of(around):
    return first.Live.state(SimpleNamespace(folder=around.folder, redis=around.redis))


def live(is_killed):
    """Format 1's story, read from two files by a pattern, with a rule, a table, a mute and scores that are unsent.

    If killed, that is while a checkpoint is being written, and only the journal has the changed table, the mute and
    a verdict. The mute has run out by the time of any later test, but a replay must still obey it.
    """
    columns = stream(3600, 60)
    columns["card"], columns["shop"] = names("c", np.arange(3600) % 10), names("s", 1 + np.arange(3600) % 5)
    columns["amount"] = np.round(np.random.default_rng(1).lognormal(3, 0.2, 3600), 2)
    columns["email"] = names("someone@example.com", np.arange(3600) % 10)
    # c1 resolves, and c2 fires, before the webhook fails. c3 opens before the last checkpoint, and c4 and c5 after.
    columns["amount"][[3001, 3202, 3223, 3244, 3245, 3247, 3596]] = 5000  # c7 is muted
    columns["x"][3250:3255] += 30_000  # in the open window
    columns["shop"][[3241, 3248]] = "s6"  # which the table gains between the two
    columns["id"][3260], columns["amount"][3260] = "e3254", 5000  # a duplicate
    keys = ["ts", "id", "card", "amount", "x", "shop", "email"]
    events = [dict(zip(keys, row, strict=True)) for row in zip(*(columns[key].tolist() for key in keys), strict=True)]
    events[3300]["tip"] = events[3301]["tip"] = 1
    lines = list(map(json.dumps, events))
    config = {
        "name": "shop",
        "source": "events-*",
        "state": "state",
        "scores": "SCORES/scores",
        "checkpoint_every": "1h",
        "time": "ts",
        "id": "id",
        "dedupe": "1h",
        "sensitive": {"email": "hash"},
        "tables": {"shops": {"file": "shops.csv", "key": "shop"}},
        "labels": {"source": "labels", "wait": "10h"},
        "budget": STRICT,
        "watches": {
            "amount": {"fields": ["amount"], "by": ["card"], "resolve_after": "2h"},
            "load": {"fields": ["mean(x)"], "window": "10m"},
            "tip": {"fields": ["tip"]},
            "unknown": {"rule": "not lookup(shops, shop)", "by": ["email"], "show": ["shop"], "resolve_after": "2h"},
        },
        "destinations": [{"webhook": "WEBHOOK"}, {"alertmanager": "ALERTMANAGER"}],
    }
    inputs = {}

    def add(name, added):
        inputs.setdefault(name, []).extend(added)
        around.add({name: added})

    def listed():
        return ask(run, "/api/incidents")["incidents"]

    def of(card):
        return next(each["id"] for each in listed() if each["entity"] == {"card": card})

    def read(name, row):
        add(name, lines[around.events : row])
        run.until(lambda: run.metric("state_events") == row)

    with ExitStack() as servers:
        folder = Path.cwd()
        around = Restored({"config": config, "inputs": {}, "state": {}}, folder, servers)
        webhook, unfinished = around.webhook, folder / "state" / "checkpoint-unfinished"
        add("shops.csv", SHOPS)
        add("events-a", lines[0:3000:2])
        add("events-b", lines[1:3000:2])
        add("labels", [json.dumps({"id": "e2900"})])
        with Running(folder, around.settings) as run:
            run.until(lambda: run.metric("in_history") == 0 and run.metric("checkpoints_total") == 2)
            read("events-a", 3220)
            add("labels", [json.dumps({"id": "e3001"})])
            run.until(lambda: run.metric("labels_total") == 2 and len(webhook.bodies) == 4)
            run.until(lambda: around.scores.client.xlen("scores") == 3220)
            run.reach(3220)
            webhook.status = 503
            around.scores.client.set("scores", "no stream, so that writing fails")
            read("events-b", 3240)
            ask(run, f"/api/incidents/{of('c2')}/mark", {"verdict": "real", "by": "day shift"})
            run.until(lambda: run.metric("checkpoints_total") == 3)
            if is_killed:
                os.mkfifo(unfinished)  # writing to it waits for ever
            read("events-a", 3243)
            add("shops.csv", ["s6,usual"])
            run.until(lambda: "has changed" in run.log)
            ask(run, "/api/mutes", {"for": "30s", "entity": {"card": "c7"}, "by": "day shift"})
            read("events-b", 3255)
            found, normal = listed(), of("c5")
            [chart] = charts_in(ask(run, f"/incidents/{of('c1')}"))
            marked = ask(run, f"/api/incidents/{normal}/mark", {"verdict": "normal", "by": "night shift"})
            if not is_killed:
                same(run.stop(), 0)
        unfinished.unlink(missing_ok=True)
        recording = {"config": config, "inputs": inputs, "state": state_of(around), "chart": dots_of(chart)}
        recording["found"] = [marked if each["id"] == normal else each for each in found]
        recording["alertmanager"] = [alert for body in around.alertmanager.bodies for alert in body]
        recording["delivered"], webhook.bodies, inputs = webhook.bodies, [], {}
        assert [each["anomalies"] for each in found if each["watch"] == "unknown"] == [1]
        assert {"card": "c7"} not in [each["entity"] for each in found]
        holders = [name for name, content in recording["state"].items() if b"night shift" in content]
        same(all("journal" in name for name in holders), is_killed)

        webhook.status = 200
        around.scores.client.delete("scores")
        with Running(folder, around.settings) as run:
            run.reach(3255)
            run.until(lambda: (normal, "resolved") in [(each["id"], each["status"]) for each in webhook.bodies])
            run.until(lambda: around.scores.client.xlen("scores") == 35)
            run.reach(3255)
            same({each["id"]: each for each in listed()}, {each["id"]: each for each in recording["found"]})
            recording["owed"], webhook.bodies = webhook.bodies, []
            recording["owed_scores"] = [each["id"] for each in around.written_scores()]
            add("labels", [json.dumps({"id": "e3202"})])
            run.until(lambda: run.metric("labels_total", outcome="joined") == 1)
            read("events-a", 3600)
            run.until(lambda: run.metric("own_alerts_firing") == 0)
            run.reach(3600)
            recording |= {"next_inputs": inputs, "next_delivered": webhook.bodies, "next_found": listed()}
            assert of("c6") in [each["id"] for each in webhook.bodies]
            assert "load" in [each["watch"] for each in webhook.bodies]
            assert {"card": "c0"} not in [each["entity"] for each in listed()]
    return recording


def dots_of(chart):
    """As format 1's charts labelled them."""
    times = (datetime.fromtimestamp(time, UTC) for time in chart.time)
    return [f"{time:%d %b %H:%M:%S}: {value}" for time, value in zip(times, chart.value, strict=True)]


def stopped_directory():
    return live(is_killed=False)


def killed_directory():
    return live(is_killed=True)


def prometheus():
    """Killed after 100 hourly steps, with its state in Redis. Steps 98 and 110 break the rule."""
    config = {
        "name": "steps",
        "source": {
            "prometheus": "PROMETHEUS",
            "queries": {"n": f"vector((time() - {START:.0f}) / 3600)"},
            "step": "1h",
        },
        "history": "100h",
        "state": "PLACE",
        "watches": {"odd": {"rule": "n == 98 or n == 110", "resolve_after": "5h"}},
        "destinations": [{"webhook": "WEBHOOK"}],
    }
    recording = {"config": config, "inputs": {}, "state": {}, "next_until": START + 120.5 * 3600, "next_events": 120}
    with ExitStack() as servers:
        around = Restored(recording, Path.cwd(), servers)
        with Running(around.folder, around.reading_until(START + 100.5 * 3600)) as run:
            run.until(lambda: run.metric("in_history") == 0 and run.metric("checkpoints_total") == 2)
            run.reach(100)
        recording["state"] = state_of(around)
        with Running(around.folder, around.reading_until(recording["next_until"])) as run:
            run.reach(120)
            recording["next_found"] = ask(run, "/api/incidents")["incidents"]
            same([each["status"] for each in recording["next_found"]], ["resolved", "resolved"])
    return recording


if __name__ == "__main__":
    assert FORMAT == 2
    makers = [first.methods, first.windows, first.incidents, first.adoptions, first.novelty, first.labels]
    makers += [first.untimed, young, added_methods, rules, stopped_directory, killed_directory, prometheus]
    makers = {each.__name__: each for each in makers}
    for name in sys.argv[1:] or makers:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ["XDG_STATE_HOME"] = folder  # so that the masking key is one that nothing else uses
            encoded = msgspec.msgpack.encode(makers[name]())
        for private in (folder, str(FOLDER.parents[3]), socket.gethostname()):
            assert len(private) < 6 or private.encode() not in encoded, private  # a short one may occur by chance
        print(name, f"{(FOLDER / f'{name}.xz').write_bytes(lzma.compress(encoded, preset=9)):,} bytes")
    listing, paths = FOLDER.with_name("checksums.json"), sorted(filter(Path.is_file, FOLDER.iterdir()))
    sums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in paths}
    listing.write_text(json.dumps(json.loads(listing.read_text()) | {FOLDER.name: sums}, indent=2) + "\n")
