"""The labels in a scanned file: kept from the watches, and if asked, fed back to them late."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from streamdetect.arrays import Array
from streamdetect.config import Config, format_duration
from streamdetect.config.quantities import parse_duration
from streamdetect.config.reading import Node
from streamdetect.config.settings import LabelsConfig, parse_label
from streamdetect.errors import ConfigError, InputError
from streamdetect.events import Batch, Expression
from streamdetect.events.rejection import sample_of
from streamdetect.monitor import Monitor, ids_by_position


@dataclass(frozen=True)
class Truth:
    label: Expression
    delay: float | None = None

    @classmethod
    def from_options(cls, label: str, delay: str | None, config: Config) -> "Truth":
        parse_delay = partial(parse_duration, has_time=config.time is not None)
        return cls(
            Node(label, "--label").parse(parse_label),
            None if delay is None else Node(delay, "--label-delay").parse(parse_delay),
        )

    def applied_to(self, config: Config) -> Config:
        """The config to replay. A row brings its own label, so it is joined by its position and not by `id`."""
        if self.delay is not None:
            labels = config.labels or LabelsConfig(wait=self.delay)
            if self.delay > labels.wait:
                delay, wait = (
                    format_duration(each) if config.time else f"{each:g}" for each in (self.delay, labels.wait)
                )
                raise ConfigError(
                    f"--label-delay {delay} is longer than the config's `labels.wait` of {wait}. Raise that."
                )
            config = replace(config, labels=labels)
        config = replace(config, id=None)
        self._refuse_leaks(config)
        return config

    def read(self, batch: Batch) -> Array:
        """1 for anomalous, 0 for normal, and NaN where there is no label."""
        column = self.label.evaluate(batch)
        labels = column.numbers
        if len(doubtful := np.flatnonzero((labels != 0) & (labels != 1))):
            for row in doubtful[~column.take(doubtful).missing][:1].tolist():
                field, text = sample_of(self.label.fields[0]), sample_of(column.text(row) or "")
                raise InputError(
                    f"a label is 0 or 1, or false or true, but {field} holds {text!r}. Say which values are anomalous "
                    f'with a condition, such as --label "{field} != \'normal\'" or --label "{field} > 0".'
                )
        return labels

    def feed(self, monitor: Monitor, batch: Batch, labels: Array) -> None:
        """Before the batch itself: the monitor holds each label until it is due and its event has been scored."""
        if self.delay is None:
            return
        time = monitor.events + np.arange(len(batch), dtype=np.float64) if batch.time is None else batch.time
        known = ~np.isnan(labels) & (batch.rejected == 0)
        monitor.take_labels(ids_by_position(monitor.events, len(batch))[known], labels[known], time[known] + self.delay)

    def _refuse_leaks(self, config: Config) -> None:
        for field in self.label.fields:
            if field in config.derive:
                raise ConfigError(
                    f"--label reads {field!r}, which is under `derive`, where watches can read it too. "
                    f'Remove it there, and give its condition instead: --label "{config.derive[field]}".'
                )
            for read in config.schema.fields:
                if f"{field}.".startswith(f"{read}.") or read.startswith(f"{field}."):
                    raise ConfigError(
                        f"the config reads {read!r}, which holds the label, so the scores would be given the answer. "
                        "Remove it from the config. Watches learn from labels through --label-delay."
                    )
