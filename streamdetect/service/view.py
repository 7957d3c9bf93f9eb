"""One shard's answers to the queries of the API and the pages."""

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from streamdetect.monitor import FieldEvidence, Headline, Incident, Monitor, Mute
from streamdetect.monitor.clock import UNSET
from streamdetect.monitor.features.names import key_of_entity
from streamdetect.monitor.traces import Traces
from streamdetect.monitor.watch import Watch
from streamdetect.web.messages import (
    Answer,
    EntityProfile,
    EntityQuery,
    IdQuery,
    ListQuery,
    Query,
    ScoreQuery,
    ShardOverview,
    WatchOverview,
    WatchState,
)

MINUTES = 60  # for which the overview shows each watch's events a minute
BUDGET_SECONDS = 7 * 86_400.0  # the span over which a budget's spending is counted
BUDGET_INCIDENTS = 10  # for a budget per event, the span is the events in which it allows so many


class ShardView:
    def __init__(self, name: str, monitor: Monitor, traces: Traces, wall_clock: Callable[[], float]) -> None:
        self._name, self._monitor, self._traces, self._wall_clock = name, monitor, traces, wall_clock
        self._events, self._minute = monitor.events, wall_clock() // 60
        self._last_read: float | None = None
        self._taken: deque[list[int]] = deque(maxlen=MINUTES + 1)  # each watch's count at each minute's start

    def count_volume(self) -> None:
        """Call this a few times a second."""
        now = self._wall_clock()
        if self._monitor.events > self._events:
            self._events, self._last_read = self._monitor.events, now
        for _ in range(min(int(now // 60 - self._minute), MINUTES)):
            self._taken.append(list(map(_taken, self._monitor.watches.values())))
        self._minute = now // 60

    def read(self, query: Query, own_alerts: Sequence[Incident] = (), in_history: bool = False) -> Callable[[], Answer]:
        """Scoring must wait for this, but not for the function that it returns, which does the searching."""
        monitor, answer = self._monitor, partial(Answer, self._name, self._monitor.shard.count)
        match query:
            case ListQuery():
                headlines = [*map(Headline.of, own_alerts), *monitor.headlines()]
                since = {name: self._budget_span(watch) for name, watch in monitor.watches.items()}
                return partial(_search, answer(overview=self._overview(in_history)), query, headlines, since)
            case IdQuery(ids, with_trace):
                found = monitor.look_up(ids) + [each for each in own_alerts if each.id in ids]
                if found and with_trace:
                    return partial(answer, found, self._traces.of(found[0]), self._mutes())
                return partial(answer, found)
            case EntityQuery(entity):
                watches = [each for each in monitor.watches.values() if set(each.config.by) == entity.keys()]
                return partial(answer, profiles=list(filter(None, (self._profile(each, entity) for each in watches))))
            case ScoreQuery(events, anywhere):
                batch, own = monitor.decoder.messages(events), np.ones(len(events), np.bool_)
                if monitor.shard.count > 1 and not anywhere:
                    monitor.tables.join(batch)
                    own = np.any([watch.features.rows_of(batch) >= 0 for watch in monitor.watches.values()], axis=0)
                scores = iter(monitor.score(batch.take(own)) if own.any() else ())
                return partial(answer, scores=[next(scores) if is_own else None for is_own in own])

    def _overview(self, in_history: bool) -> ShardOverview:
        monitor, watches = self._monitor, []
        for column, watch in enumerate(monitor.watches.values()):
            budget = watch.incidents.budget
            allowed = BUDGET_INCIDENTS if watch.incidents.threshold.per_event else budget * BUDGET_SECONDS
            watches.append(
                WatchOverview(
                    watch.name,
                    watch.method,
                    "reading_history" if in_history else _state(watch),
                    len(watch.features.entities),
                    dict(watch.outcomes),
                    [max(after[column] - before[column], 0) for before, after in pairwise(self._taken)],
                    allowed=allowed if budget and watch.config.statistic_threshold is None else None,
                )
            )
        last_event = monitor.clock.reached if monitor.config.time else UNSET
        return ShardOverview(
            monitor.events,
            sum(monitor.rejected.values()),
            last_event if last_event > UNSET else None,
            self._last_read,
            watches,
            self._mutes(),
        )

    def _mutes(self) -> list[Mute]:
        return [held.mute for held in self._monitor.mutes.values()]

    def _budget_span(self, watch: Watch) -> tuple[float, float]:
        """The time and the position from which pages count."""
        if watch.incidents.threshold.per_event and watch.incidents.budget:
            return -math.inf, self._monitor.events - BUDGET_INCIDENTS / watch.incidents.budget
        return self._monitor.clock.watermark - BUDGET_SECONDS, 0

    def _profile(self, watch: Watch, entity: dict[str, str]) -> EntityProfile | None:
        key = key_of_entity(entity[field] for field in watch.config.by)
        if (row := watch.entity_row(key)) is None:
            return None
        seen = float(watch.features.entities.rows["seen"][row])
        ranges = watch.expect(row, max(seen, self._monitor.clock.watermark)).T.tolist()
        usual = [
            FieldEvidence(measure.text, None, expected, low, high, 0.0)
            for measure, (expected, low, high) in zip(watch.config.fields, ranges, strict=False)
            if math.isfinite(high - low)
        ]
        return EntityProfile(watch.name, seen, usual, self._traces.of_entity(watch.name, key))


def _taken(watch: Watch) -> int:
    return watch.outcomes["scored"] + watch.outcomes["warming_up"]


def _state(watch: Watch) -> WatchState:
    if watch.is_paused:
        return "relearning"
    if not _taken(watch):
        return "no_events"
    return "awaiting_labels" if watch.model.awaits_labels else "warming_up" if watch.model.warming_up else "scoring"


def _search(
    answer: Answer, query: ListQuery, headlines: list[Headline], since: dict[str, tuple[float, float]]
) -> Answer:
    pages = [each for each in headlines if not (each.group or each.storm or each.is_notice)]
    firing = Counter(watch for each in pages if each.is_firing for watch in each.watches or (each.watch,))
    spent = Counter(
        each.watch
        for each in pages
        if (start := since.get(each.watch)) and each.opened >= start[0] and each.position >= start[1]
        if each.verdict != "real"
    )
    assert answer.overview
    watches = [replace(each, firing=firing[each.name], spent=spent[each.name]) for each in answer.overview.watches]
    found = query.select(headlines)
    return replace(
        answer,
        headlines=query.first(found) if query.limit != 0 else [],
        total=len(found),
        firing=sum(each.is_firing for each in found),
        overview=replace(answer.overview, watches=watches),
    )
