"""Puts a recorded live monitor's inputs, state and servers back in place."""

import json
import re
import subprocess
import time

from tests.servers import Broker, Receiver, Redis, Server, Topic, program


class OldPrometheus(Server):
    """Holds one sample from 2020, so that its history reaches back to any recording's. Queries make up the values."""

    def command(self):
        samples, data = self.directory / "samples", self.directory / "data"
        samples.write_text("old 1 1600000000\n# EOF\n")
        backfill = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", samples, data]
        subprocess.run(backfill, check=True, capture_output=True)
        return [program("prometheus"), *self.configure({}), f"--storage.tsdb.path={data}"]


class Restored:
    """A live monitor's surroundings, as the release left them. Only the addresses differ.

    A word in capitals in the config stands for an address. Relative paths need `folder` as the working directory.
    """

    def __init__(self, recorded, folder, servers):
        config, self.folder, self.lines = recorded["config"], folder, {}
        text = json.dumps(config)
        self.webhook, self.alertmanager = servers.enter_context(Receiver()), servers.enter_context(Receiver())
        self.redis = servers.enter_context(Redis(folder / "redis")) if config["state"] == "PLACE" else None
        self.scores = servers.enter_context(Redis(folder / "scores")) if "scores" in config else None
        broker = servers.enter_context(Broker(folder / "broker")) if "shard_by" in config else None
        self.topic = broker and Topic(broker.address, "payments", 2)
        prometheus = servers.enter_context(OldPrometheus(folder / "prometheus")) if "PROMETHEUS" in text else None
        addresses = {"WEBHOOK": self.webhook, "ALERTMANAGER": self.alertmanager, "TOPIC": self.topic}
        addresses |= {"SCORES": self.scores, "PROMETHEUS": prometheus}
        text = text.replace("PLACE", self.redis.url if self.redis else str(folder))
        self.settings = json.loads(re.sub("|".join(addresses), lambda word: addresses[word[0]].url, text))
        self.add(recorded["inputs"])
        for name, content in recorded["state"].items():
            self._put_back(name, content)

    @property
    def events(self):
        return sum(count for name, count in self.lines.items() if name.startswith("events"))

    def add(self, inputs):
        for name, lines in inputs.items():
            before = self.lines.get(name, 0)
            if self.topic and name == "events":
                self.topic.produce((int(json.loads(line)["card"][1:]) % 2, line.encode()) for line in lines)
            elif self.redis:
                with self.redis.client.pipeline() as pipeline:
                    for number, line in enumerate(lines, before + 1):
                        pipeline.xadd(name, {"event": line}, f"{number}-0")
                    pipeline.execute()
            else:
                with (self.folder / name).open("a") as file:
                    file.writelines(f"{line}\n" for line in lines)
            self.lines[name] = before + len(lines)

    def reading_until(self, moment):
        """The settings, with a `delay` that lets a Prometheus source come this far, whatever today's date is."""
        return self.settings | {"source": self.settings["source"] | {"delay": f"{time.time() - moment:.0f}s"}}

    def written_scores(self):
        return [json.loads(entry[b"json"]) for _, entry in self.scores.client.xrange("scores")]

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
