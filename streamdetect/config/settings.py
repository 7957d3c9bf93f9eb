"""A whole config, and how it is loaded. Durations are seconds, or numbers of events when there is no `time`."""

import dataclasses
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from streamdetect.config.calendar import Holidays, read_holidays
from streamdetect.config.destinations import Destination, read_destination
from streamdetect.config.document import read_document
from streamdetect.config.measures import FirstSeen, Name, Names
from streamdetect.config.quantities import Duration, Rate, parse_budget, parse_bytes, read_duration, require_time
from streamdetect.config.reading import INLINE, Count, Node, Scope, Settings, checked, keys_of, or_never, read
from streamdetect.config.sensitive import complete_masks, read_masks
from streamdetect.config.service import ScoresOutput, Storage, Web, parse_listen, read_scores, read_secret
from streamdetect.config.sources import (
    Address,
    FileSource,
    KafkaSource,
    RedisSource,
    Source,
    StandardInput,
    read_source,
)
from streamdetect.config.watches import WatchConfig, read_watches
from streamdetect.errors import ConfigError, suggest
from streamdetect.events import Column, Expression, Schema, TimeReader
from streamdetect.events.expression import EventTime
from streamdetect.events.masking import Masks
from streamdetect.events.text_functions import read_networks
from streamdetect.events.text_logs import FORMATS, LineFormat, pattern_format
from streamdetect.events.times import check_time_format, find_zone

MAX_DERIVED_LENGTH = 1_000_000  # `b: join(a, a)`, `c: join(b, b)` and so on double a value's length with each line
UNTIMED_WAIT = 10_000.0  # events

_SIGN_OF_CONDITION = re.compile(r"[=<>`]| in ")

TimeField = Annotated[str, checked(lambda text: EventTime(text, TimeReader()))]
TimeFormat = Annotated[str, checked(check_time_format)]
Timezone = Annotated[str, checked(find_zone)]
Home = list[Annotated[str, checked(lambda text: read_networks([text]))]]


def parse_label(text: str) -> Expression:
    """A field that holds 0 or 1, or a condition such as `kind != 'normal'`."""
    label = Expression(text if _SIGN_OF_CONDITION.search(text) else f"`{text}`")
    if label.lookups:
        raise ConfigError("a label cannot depend on a table. Remove lookup() from it.")
    if not label.fields:
        raise ConfigError(f"{text!r} names no field. Name the field that holds the label.")
    return label


class LabelsConfig(Settings, frozen=True, kw_only=True):
    example = "`labels: {source: chargebacks.jsonl, wait: 30d}`"

    source: Annotated[Source | None, read_source] = None
    id: Name | None = None  # the id's field in labels, if it differs from that in events
    field: Annotated[Expression, lambda node: node.parse(parse_label)] | None = None  # None if all are anomalous
    time: TimeField | None = None
    time_format: TimeFormat | None = None
    wait: Duration = 30 * 86_400.0
    max_events: Count | None = None  # None for what memory allows
    name: str | None = None  # what incidents call anomalous labels

    @property
    def plural(self) -> str:
        """`name`, or the name of the source if that is one plural word, as in chargebacks.csv."""
        match self.source:
            case FileSource(path=place) | RedisSource(stream=place) | KafkaSource(topics=[place]):
                word = Path(place).name.partition(".")[0]
            case _:
                word = ""
        return self.name or (word if re.fullmatch("[a-z]+s", word) else "anomalous labels")

    def completed(self, node: Node) -> Self:
        if self.time:
            require_time(node["time"], "a label's time")
        return self if node.scope.has_time or "wait" in node else replace(self, wait=UNTIMED_WAIT)


def _read_instant(node: Node) -> float:
    seconds = float(TimeReader(None, node.scope.timezone).seconds(Column([node.text()]))[0])
    if math.isnan(seconds):
        raise node.error(f"{node.text()!r} is not a time. Write one like 2026-03-01 02:00.")
    return seconds


class Maintenance(Settings, frozen=True, kw_only=True):
    """A span of event time. With `every`, it recurs at the same time on the local clock."""

    example = "{start: 2026-03-01 02:00, end: 2026-03-01 04:00}"

    start: Annotated[float, _read_instant]
    end: Annotated[float, _read_instant]
    every: Duration | None = None
    watches: list[Annotated[str, lambda node: node.choice(node.scope.watches)]] = []  # all, when empty
    mute: bool = True
    learn: bool = False

    def completed(self, node: Node) -> Self:
        if self.end <= self.start:
            raise node["end"].error("the end must come after the start.")
        if self.every is not None and self.every <= self.end - self.start:
            raise node["every"].error("a span that recurs must end before it starts again.")
        if self.learn and not self.mute:
            raise node.error("this span neither mutes nor pauses learning. Set `mute: true` or `learn: false`.")
        return self


def _read_maintenance(node: Node) -> Maintenance:
    require_time(node, "maintenance")
    return read(node, Maintenance)


def _read_lateness(node: Node) -> float:
    require_time(node, "lateness")
    return read_duration(node)


def _read_format(node: Node) -> LineFormat:
    if not node.is_mapping:
        return FORMATS[node.choice(FORMATS)]
    node.check_keys(["pattern"], example := r"{pattern: '(?P<time>\S+) (?P<status>\d+)'}")
    if "pattern" not in node:
        raise node.error(f"`pattern` is required, as in {example}.")
    return node["pattern"].parse(pattern_format)


def _read_year(node: Node) -> int:
    if node.scope.live:
        raise node.error("this is for scanning an old log. Remove it: `run` takes the year from the clock.")
    return node.count(5000)


class Dedupe(Struct, frozen=True):
    within: float
    field: str = ""  # the config's `id`, which `scan` clears in order to join labels by position


class TableConfig(Settings, frozen=True, kw_only=True):
    example = "`shops: {file: shops.csv, key: shop}`"

    file: str
    key: Names

    def completed(self, node: Node) -> Self:
        if not self.key:
            raise node["key"].error("name the column that holds each row's key.")
        return self


class GroupConfig(Settings, frozen=True, kw_only=True):
    example = "`group: {by: [service], within: 15m}`"

    by: Names | None = None  # None for an incident's own entity
    within: Duration | None = None


def _read_derive(node: Node) -> dict[str, Expression]:
    children = node.mapping("`declined: \"status != 'ok'\"`")
    derive: dict[str, Expression] = {}
    lengths: dict[str, int] = {}
    for name, child in children.items():
        derive[name] = expression = child.parse(Expression, node.scope.times, node.scope.home)
        lengths[name] = len(expression.text) + sum(
            lengths.get(each, 0) * uses for each, uses in expression.uses.items()
        )
        if lengths[name] > MAX_DERIVED_LENGTH:
            raise child.error(
                f"with the derived fields that it reads written out, this has over {MAX_DERIVED_LENGTH:,} characters."
            )
        for field in expression.fields:
            if field in children and field not in derive:
                raise child.error(f"{field!r} is derived further down. Move it above {name!r}.")
    return derive


class Config(Settings, frozen=True, kw_only=True):
    example = "`watches: {amount: {fields: [amount]}}`"
    secrets = ("sensitive_key",)

    watches: Annotated[dict[str, WatchConfig], read_watches]
    name: str = "streamdetect"
    source: Annotated[Source | None, read_source] = None
    format: Annotated[LineFormat, _read_format] | None = None
    year: Annotated[int, _read_year] | None = None
    time: TimeField | None = None
    time_format: TimeFormat | None = None
    timezone: Timezone = "UTC"
    holidays: Annotated[Holidays, read_holidays] | None = None
    decimal: Literal[".", ","] | None = None
    units: dict[str, str] = {}
    optional: Names = []
    home: Home = []  # expressions have it from their scope
    budget: Rate = parse_budget("1/week", has_time=True)
    lateness: Annotated[float, _read_lateness] | None = None
    listen: Annotated[Address, lambda node: node.parse(parse_listen)] = Address("127.0.0.1", 9464)
    web: Annotated[Web, INLINE] = Web()
    storage: Annotated[Storage, INLINE] = Storage()
    shard_by: Name | None = None
    train: str | None = None
    id: Name | None = None
    dedupe: Annotated[Dedupe, lambda node: Dedupe(read_duration(node))] | None = None
    max_memory: Annotated[float, lambda node: node.parse(parse_bytes)] = 2e9
    labels: LabelsConfig | None = None
    group: Annotated[GroupConfig | None, or_never(lambda node: read(node, GroupConfig))] = GroupConfig()
    maintenance: list[Annotated[Maintenance, _read_maintenance]] = []
    sensitive: Annotated[Masks, read_masks] = Masks()
    sensitive_key: Annotated[str | None, read_secret] = None
    tables: dict[str, TableConfig] = {}
    derive: Annotated[dict[str, Expression], _read_derive] = {}
    destinations: list[Annotated[Destination, read_destination]] = []
    scores: Annotated[ScoresOutput | None, read_scores] = None

    def scoring_order(self) -> list[str]:
        """The watches, each after those whose scores it reads."""
        return list(TopologicalSorter({name: each.scores_read for name, each in self.watches.items()}).static_order())

    def columns_looked_up(self, table: str) -> dict[str, str]:
        """Each with the field that decides whether it is masked: a sensitive one derived from it, or else itself."""
        columns: dict[str, str] = {}
        for section, name, expression in self._expressions():
            for column in (each.column for each in expression.lookups if each.table == table and each.column):
                is_masked = section == "derive" and name in self.sensitive.declared
                columns[column] = name if is_masked else columns.get(column, column)
        return dict(sorted(columns.items()))

    def has_sensitive_keys(self, table: str) -> bool:
        keys = [
            each.key for *_, expression in self._expressions() for each in expression.lookups if each.table == table
        ]
        return any(self.sensitive.kind_of(field) for field in [*keys, *self.tables[table].key] if field)

    def works_on_tokens(self, expression: Expression) -> bool:
        """Whether it gives the same answer without the full values of sensitive fields, as a lookup by one does."""
        later, keys = self.schema.derive_later, Counter(each.key for each in expression.lookups)
        return all(
            self.works_on_tokens(later[field])
            if field in later
            else uses == keys[field] or not self.sensitive.kind_of(field)
            for field, uses in expression.uses.items()
        )

    def _expressions(self) -> list[tuple[str, str, Expression]]:
        """Each with its section and name in the config."""
        watches = [("watches", name, each) for name, watch in self.watches.items() for each in watch.expressions]
        return [("derive", name, expression) for name, expression in self.derive.items()] + watches

    @property
    def group_fields(self) -> list[str]:
        return (self.group and self.group.by) or []

    @property
    def schema(self) -> Schema:
        """What the watches need from each event."""
        return self.schema_with([])

    def schema_with(self, more: list[str]) -> Schema:
        numbers = [*more, *(name for expression in self.derive.values() for name in expression.fields)]
        fields = [self.id] if self.id and self.labels else []
        fields += [self.dedupe.field] if self.dedupe else []
        fields += self.group_fields
        for watch in self.watches.values():
            tested = [
                *(watch.where.fields if watch.where else ()),
                *(f for each in watch.formulas for f in each.fields),
            ]
            read = [measure for measure in watch.measures if not measure.computed]
            fields += [measure.field for measure in read if measure.field]
            fields += [tally.field for tally in watch.tallies_read.values()]
            fields += [*watch.categories, *watch.by, *watch.peers, *tested, *watch.show]
            numbers += [measure.field for measure in read if measure.field and measure.aggregate != "distinct"]
            numbers += tested
        names = set(fields).difference(numbers)
        return Schema(
            fields + more,
            self.derive,
            self.time,
            self.time_format,
            self.timezone,
            names,
            self.decimal,
            line_format=self.format,
            year=self.year,
            units=self.units,
            masks=self.sensitive,
            optional=self.optional,
            keys=self._keys(),
        )

    def _keys(self) -> set[str]:
        """The fields that tell things apart, and those they are derived from, unless an expression reads their text."""
        keys = {*filter(None, [self.id]), *self.group_fields}
        expressions = list(self.derive.values())
        for watch in self.watches.values():
            keys.update(watch.by, watch.peers, watch.categories)
            for measure in watch.measures:
                if measure.aggregate == "distinct" or isinstance(measure.computed, FirstSeen):
                    keys.update(measure.reads)
            expressions += watch.expressions
        for name, expression in reversed(self.derive.items()):
            keys.update(expression.exposed if name in keys else ())
        return keys.difference(*(expression.as_text for expression in expressions))

    def completed(self, node: Node) -> Self:
        if self.labels and not self.id:
            raise node["labels"].error("labels are joined on each event's id. Name that field, as in `id: payment_id`.")
        if self.dedupe and not self.id:
            raise node["dedupe"].error("duplicates are found by their id. Name that field, as in `id: payment_id`.")
        if self.labels and self.labels.source == StandardInput() and (self.shard_by or self.source == StandardInput()):
            raise node["labels"].error("standard input can have only one reader. Read labels from a file or a server.")
        self._check_scores(node)
        self._check_lookups(node)
        masks = complete_masks(self.sensitive, self.sensitive_key, self.schema, self.watches, node)
        places = node["watches"].mapping()
        for name, watch in self.watches.items():
            if not watch.learn and not self.train:
                raise node.error(f"watch {name!r} has `learn: false`, so it needs `train`: a file of normal events.")
            if self.shard_by and self.shard_by not in watch.by:
                raise node["shard_by"].error(
                    f"watch {name!r} is not `by` {self.shard_by}, so each shard would see only a part of its events. "
                    f"Add {self.shard_by} to its `by`, or move it to a second monitor without shard_by."
                )
            self._check_computed_fields(watch, places[name])
        try:
            self.scoring_order()
        except CycleError as error:
            circle = error.args[1][::-1]
            raise places[circle[0]].error(
                f"a watch cannot depend on its own score, as in {' reads '.join(circle)}. Remove one score() of these."
            ) from None
        budget = self.budget if self.time or "budget" in node else parse_budget("1/10000", has_time=False)
        dedupe = self.dedupe and Dedupe(self.dedupe.within, str(self.id))
        watches = {
            name: replace(watch, show=[self.id, *watch.show]) if self.id and self.id not in watch.show else watch
            for name, watch in self.watches.items()
        }
        destinations = self.destinations or [Destination("stdout")]
        return replace(self, watches=watches, budget=budget, dedupe=dedupe, sensitive=masks, destinations=destinations)

    def _check_scores(self, node: Node) -> None:
        if self.scores and not self.id:
            raise node["scores"].error("each score names its event by its id. Name that field, as in `id: payment_id`.")
        match self.source, self.scores:
            case KafkaSource(connection, topics), ScoresOutput(topic=(other, topic)):
                is_source = topic in topics and not set(connection.brokers).isdisjoint(other.brokers)
            case RedisSource(server, stream), ScoresOutput(stream=RedisSource(other_server, other_stream)):
                is_source = (str(server), stream) == (str(other_server), other_stream)
            case _:
                is_source = False
        if is_source:
            raise node["scores"].error("this is the `source`, so the monitor would read its own scores. Name another.")

    def _check_lookups(self, node: Node) -> None:
        for section, name, expression in self._expressions():
            for table in (each.table for each in expression.lookups if each.table not in self.tables):
                advice = suggest(table, self.tables) if self.tables else f"Add `tables`, as in {TableConfig.example}."
                raise node[section][name].error(f"there is no table {table!r}. {advice}")
        schema = self.schema
        for name, expression in schema.derive_later.items():
            if name in expression.fields:
                raise node["derive"][name].error("a field that is looked up cannot replace an event's own. Rename it.")
            if name in (self.id, self.shard_by, *(schema.event_time.fields if schema.event_time else ())):
                raise node["derive"][name].error("`time`, `id` and `shard_by` cannot depend on a table, which changes.")

    def _check_computed_fields(self, watch: WatchConfig, node: Node) -> None:
        for formula in watch.formulas:
            if any(term.aggregate for term in formula.terms) and not self.works_on_tokens(formula.expression):
                raise node.error("a window keeps no sensitive field's full value. Test that field in `where` instead.")
        for other in watch.scores_read:
            if other not in self.watches:
                raise node.error(f"there is no watch {other!r} to score. {suggest(other, self.watches)}")
        for column, tally in watch.tallies_read.items():
            if not self.labels:
                raise node.error(f"{column} needs `id` and `labels`, such as {LabelsConfig.example}.")
            if self.shard_by not in (None, tally.field):
                raise node.error(
                    f"with shard_by {self.shard_by}, each shard would see only a part of the labels in {column}. "
                    "Remove that field, or move the watch to a second monitor without shard_by."
                )


def load_config(
    source: str | Path | Mapping[str, Any], live: bool = False, environment: Mapping[str, str] = os.environ
) -> Config:
    """Read a YAML or JSON file, or a mapping of the same shape.

    A `live` config is one to run: it needs a name, a source and every ${VARIABLE} that it uses.
    """
    if isinstance(source, str | Path):
        document, lines = read_document(Path(source))
        root = Node(document, str(source), lines)
    else:
        root = Node(source)
    root.check_keys(keys_of(Config), Config.example)
    if live and "name" not in root:
        raise root.error("`run` needs a `name`, such as `name: payments`. It names the consumer group and the state.")
    if live and "source" not in root:
        raise root.error("`run` needs a `source`: kafka://HOST:9092/TOPIC, a file to follow, or - for standard input.")
    if "time" not in root and "source" in root and "prometheus" in root["source"]:
        root = dataclasses.replace(root, value={**root.value, "time": "time"})  # every step has one
    timezone = read(root["timezone"], Timezone) if "timezone" in root else "UTC"
    times = TimeReader(read(root["time_format"], TimeFormat) if "time_format" in root else None, timezone)
    watches = root["watches"].mapping("`amount: {fields: [amount]}`") if "watches" in root else {}
    scope = Scope(environment, live, "time" in root, timezone, times, list(watches))
    if "home" in root:
        scope = dataclasses.replace(scope, home=read(dataclasses.replace(root, scope=scope)["home"], Home))
    return read(dataclasses.replace(root, scope=scope), Config)
