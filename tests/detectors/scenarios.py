"""For each kind of input that a method can declare: an ordinary stream, its kind of anomaly, and a different one."""

import re

import numpy as np

from streamdetect.detectors import catalogue
from tests.streams import START, part

VARIANTS = {encoder: ("embedding", {"encoder": encoder}) for encoder in ("convolution", "recurrent", "graph")}
VARIANTS["forecaster"] = "series", {"model": {"river.time_series.HoltWinters": {"alpha": 0.1}}}
FORMS = [*catalogue.names(), *VARIANTS]


def scenario_for(form):
    method, params = VARIANTS.get(form, (form, {}))
    takes = catalogue.variant(method, params).takes
    if takes.needs_entity and takes.numbers == (0, 1):
        kind = Pulses
    elif not takes.own_window:
        kind = Journeys if takes.needs_entity and takes.numbers == (2, 2) else Numbers if takes.numbers[1] else Names
    elif takes.numbers[0]:
        kind = Places
    else:
        kind = Mixes if takes.categories[0] < 2 else Edges if takes.categories[1] == 2 else Cells
    return kind(method, takes, params)


def beyond_arrays(takes):
    """A pattern for what a method needs that only a monitor can give it. Empty if there is nothing."""
    needs = {"time": takes.needs_time, "window": takes.own_window, "context": takes.context[0]}
    return "|".join(word for word, needed in needs.items() if needed)


class Numbers:
    """One event's first number is far out."""

    span = 1  # the consecutive events that make one anomaly
    lead = 0  # the events that an entity needs before one of its own can be anomalous
    fields = ("x",)  # those that an anomaly is to be blamed on
    sizes = (9, 100, 1e6, 1e60)  # of ever larger anomalies; None where they have no size
    usual_size, gross_size = 30, 3000

    def __init__(self, method, takes, params):
        self.method, self.takes, self.params = method, takes, params

    def watch(self, **settings):
        """As many of three numbers and three categories as the method takes."""
        watch = {"method": self.method, **self._inputs(["x", "y", "z"], ["a", "b", "c"]), **settings}
        watch = {"params": self.params} | watch if self.params else watch
        return watch | {"by": watch.get("by") or ["everyone"]} if self.takes.needs_entity else watch

    def window_watches(self):
        windowed = self._inputs(["sum(x)", "max(y)", "count()"], []) | {"window": "10m", "by": ["c"]}
        return {"window": {"method": self.method, "params": self.params, **windowed}} if self.takes.numbers[1] else {}

    def _inputs(self, numbers, categories):
        context = numbers[1:][: self.takes.context[1]]
        fields = [name for name in numbers if name not in context][: self.takes.numbers[1]]
        inputs = {"fields": fields, "context": context, "categories": categories[: self.takes.categories[1]]}
        return {key: names for key, names in inputs.items() if names}

    def ordinary(self, size, seed=0, start=0):
        """Three related numbers in unlike units, and three related categories."""
        random = np.random.default_rng(seed)
        shared, kind = random.normal(size=size), random.integers(0, 3, size)
        x, y, z = shared + 0.5 * random.normal(size=(3, size))
        return {
            "ts": START + 60.0 * np.arange(start, start + size),
            "key": random.integers(0, 10, size),
            "everyone": np.zeros(size, int),
            "x": 100 + 10 * x,
            "y": 0.005 + 0.0001 * y,
            "z": 3e6 + 1e5 * z,
            "a": np.array(["red", "green", "blue"], object)[kind],
            "b": np.array(["north", "south", "east"], object)[kind],
            "c": np.array(["web", "shop"], object)[random.integers(0, 2, size)],
        } | self._own_columns(random, size)

    def _own_columns(self, random, size):
        return {}

    def duplicates(self, size, kinds):
        rows = np.random.default_rng(6).integers(0, kinds, size)
        return part(self.ordinary(2), rows) | {"ts": self.ordinary(size)["ts"]}

    def at(self, row):
        """The rows of the first anomaly that can begin at this row or after it."""
        start = -(-row // self.span) * self.span
        return slice(start, start + self.span)

    def tampered(self, events, rows, size=None, different=False):
        """With an anomaly at each of these rows."""
        events = {name: values.copy() for name, values in events.items()}
        for row in rows:
            self._tamper(part(events, self.at(row)), size or self.usual_size, different)
        return events

    def _tamper(self, events, size, different):
        events["x"][:] = 100 + 11 * (-size if different else size)

    def changed_for_good(self, events):
        return events | {"x": events["x"] + 300}

    def in_other_units(self, events):
        return events | {"x": events["x"] * 100 + 1e9, "y": events["y"] * 1e-6}

    def is_named(self, incident):
        field = incident.evidence.fields[0].field
        return field in self.fields and field in incident.summary


class Names(Numbers):
    """One event's first category is something new."""

    fields, sizes = ("a",), None

    def _tamper(self, events, size, different):
        events["a"][:] = "orange" if different else "violet"

    def changed_for_good(self, events):
        return events | {"a": np.where(events["a"] == "red", "pink", "grey")}


class Journeys(Numbers):
    """Everyone lives about one town, and one event is far away."""

    lead, fields, sizes = 1, ("x", "y"), (5, 30, 90, 170)  # degrees
    usual_size = gross_size = 170

    def _own_columns(self, random, size):
        return {"x": random.normal(10, 0.1, size), "y": random.normal(0, 0.1, size)}

    def _tamper(self, events, size, different):
        events["x"][:], events["y"][:] = -50 if different else 10, size

    def changed_for_good(self, events):
        return events | {"y": events["y"] + 170}

    def in_other_units(self, events):
        """Degrees have no other unit, but a town may lie across the date line."""
        return events | {"x": -events["x"], "y": events["y"] % 360 - 180}

    def is_named(self, incident):
        return incident.evidence.fields[0].field in self.fields and " km " in incident.summary


class Pulses(Numbers):
    """An hour has 60 events, at random times. In an anomalous one, the last `size` are one entity's, a minute apart."""

    span, sizes, fields = 60, (40, 50, 60), ("x", "a", "b")
    usual_size = gross_size = 60

    def window_watches(self):
        return {}

    def ordinary(self, size, seed=0, start=0):
        rows = np.arange(start, start + size)
        hours = np.sort(rows // 60 + np.random.default_rng([seed, 1]).random(size))
        return super().ordinary(size, seed, start) | {"ts": START + 3600 * hours}

    def _tamper(self, events, size, different):
        events["key"][:] = 3
        events["ts"][:] = self.changed_for_good(events)["ts"]
        events["ts"][:-size] = events["ts"][0]
        events["x"][:], events["a"][:], events["b"][:] = 400, "orange" if different else "violet", "west"

    def changed_for_good(self, events):
        hour = (events["ts"][0] - START) // 3600
        return events | {"ts": START + 3600 * hour + 60.0 * np.arange(len(events["ts"]))}

    def in_other_units(self, events):
        """A size has a true zero."""
        return events | {"x": events["x"] * 1e6}

    def is_named(self, incident):
        return bool(re.search(r"every (59|60)(\.\d)? s", incident.summary))


class Gathered(Numbers):
    """An hour has 60 events. In an anomalous one they are all one entity's, and `size` of them are tampered with."""

    span, sizes = 60, (30, 40, 50)
    usual_size = gross_size = 45

    def watch(self, **settings):
        return super().watch(window="1h", **settings)

    def window_watches(self):
        return {"sliding": self.watch(step="15m")}

    def _tamper(self, events, size, different):
        events["key"][:] = 3
        self._gather(events, np.arange(size) * self.span // size, different)

    def changed_for_good(self, events):
        events = {name: values.copy() for name, values in events.items()}
        self._gather(events, np.arange(len(events["ts"])), different=False)
        return events


class Mixes(Gathered):
    """An uncommon value makes up most of a window."""

    fields = ("a",)

    def _own_columns(self, random, size):
        return {
            "a": random.choice(np.array(["red", "green", "violet", "orange"], object), size, p=[0.5, 0.3, 0.1, 0.1])
        }

    def _gather(self, events, rows, different):
        events["a"][rows] = "orange" if different else "violet"

    def is_named(self, incident):
        return super().is_named(incident) and "violet" in incident.summary


class Cells(Gathered):
    """Two common values that never meet do so for most of a window."""

    fields = ("a", "b")

    def duplicates(self, size, kinds):
        """One kind more than asked, since a cube of one cell has no margins."""
        events = self.ordinary(size, 6)
        if kinds == 1:
            events["b"][events["a"] == "blue"], events["a"][events["a"] == "blue"] = "north", "red"
        return events | {"c": np.full(size, "web", object)}

    def _gather(self, events, rows, different):
        events["a"][rows], events["b"][rows] = ("green", "east") if different else ("red", "south")
        events["c"][rows] = "web"

    def is_named(self, incident):
        return super().is_named(incident) and {"red", "south"} <= set(incident.evidence.members)


class Places(Gathered):
    """Events are spread over a town, until most of a window's fall on one spot in it."""

    fields = ("x", "y")
    in_other_units = Journeys.in_other_units

    def _own_columns(self, random, size):
        return {"x": random.uniform(9.8, 10.2, size), "y": random.uniform(-0.2, 0.2, size)}

    def _gather(self, events, rows, different):
        events["x"][rows], events["y"][rows] = (9.87, -0.13) if different else (10.13, 0.13)

    def is_named(self, incident):
        place = incident.evidence.place
        return abs(place.latitude - 10.13) < 0.05 and abs(place.longitude - 0.13) < 0.05


class Edges(Gathered):
    """A thousand parties deal at random, until most of a window's dealings are among four of them."""

    fields = ("a", "b")
    parties = np.array([f"p{number}" for number in range(1000)], object)

    def _own_columns(self, random, size):
        return {"a": random.choice(self.parties, size), "b": random.choice(self.parties, size)}

    def _gather(self, events, rows, different):
        ring, turn = self.parties[4:8] if different else self.parties[:4], np.arange(len(rows))
        events["a"][rows], events["b"][rows] = ring[turn % 4], ring[(turn + 1 + turn // 4 % 3) % 4]

    def is_named(self, incident):
        members = incident.evidence.members
        return len(set(members) & set(self.parties[:4])) >= 3 and all(name in incident.summary for name in members)
