"""Events from Prometheus: at each step, one for each set of labels, with the value of each query that gives that set.

Steps are multiples of `step` since 1970, and all are read through range queries. So an event is the same whether it
is read as it happens, after a restart or as history.
"""

import logging
import time
from bisect import bisect_left
from collections import defaultdict
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec

from streamdetect.config.sources import PrometheusSource
from streamdetect.errors import InputError
from streamdetect.events import Batch, Decoder
from streamdetect.events.rejection import sample_of
from streamdetect.events.times import LATEST
from streamdetect.events.values import number_of
from streamdetect.http_client import NoResponseError
from streamdetect.monitor.incidents.incident import iso
from streamdetect.sources.http_api import HttpApi, in_background
from streamdetect.sources.positions import Position, PrometheusPosition
from streamdetect.sources.reader import OTHER_SOURCE, READ_SECONDS, Idle, SingleReader

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 130  # Prometheus gives up on a query after two minutes
# By default a step is read one step later, within these bounds. A sample is stamped when its scrape begins, and
# stored when that ends, which takes up to 10 s, or later through remote write.
DELAY_SECONDS = (10.0, 30.0)
PROBE_SECONDS = 10.0  # between two requests while no step is due
RETRY_SECONDS = 1.0
PAGE_EVENTS, PAGE_STEPS = 50_000, 2_000  # a range query may have 11,000 steps

Data = TypeVar("Data")
_Moment = Annotated[float, msgspec.Meta(ge=0, lt=LATEST)]


class _InstantVector(msgspec.Struct):
    value: tuple[_Moment, str]


class _OneVector(msgspec.Struct):
    result: tuple[_InstantVector]


class _RangeVector(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[_Moment, str]] = []


class _Matrix(msgspec.Struct):
    result: list[_RangeVector]


class _ApiReply(msgspec.Struct):
    status: str
    data: msgspec.Raw = msgspec.Raw(b"null")
    error: str = ""
    warnings: list[str] | None = None

    def data_as(self, shape: type[Data]) -> Data:
        try:
            return msgspec.json.decode(self.data, type=shape)
        except ValueError as error:
            raise NoResponseError(f"an answer that is not in its API's format: {sample_of(str(error))}") from None


class QueryFailedError(Exception):
    """Prometheus is up, but could not evaluate a query over this range."""


@dataclass
class _Page:
    after: int  # the last step that it covers
    messages: list[bytes] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


class PrometheusReader(SingleReader):
    lag_unit = "seconds"

    def __init__(self, source: PrometheusSource, decoder: Decoder) -> None:
        super().__init__()
        self._api = HttpApi("Prometheus", source.prometheus, source.sign_in, TIMEOUT_SECONDS)
        self._queries, self._decoder, self._step = source.queries, decoder, int(source.step)
        least, most = DELAY_SECONDS
        self._delay = min(max(source.step, least), most) if source.delay is None else source.delay
        self._time = decoder.schema.event_time.fields[0] if decoder.schema.event_time else "time"
        if self._time in self._queries:
            raise InputError(f"the field {self._time!r} holds each step's time. Give that query another name.")
        self._warned: set[str] = set()
        self._page_steps = 16
        self._request: Future[_Page] | None = None
        self._due = 0.0  # of the next request, by the monotonic clock
        self._idle = Idle.WAITING
        try:
            self._newest = self._first_end = self._newest_step()
            self._read_steps(self._newest, self._newest)  # so that a wrong query is reported now
        except (NoResponseError, QueryFailedError) as error:
            raise InputError(f"cannot read from {self._api.name} ({error}). Check `source`.") from None
        self._start(None, None)

    def _start(self, position: Position | None, history: float | None) -> None:
        self._request, self._is_placed = None, False
        if isinstance(position, PrometheusPosition):
            self._after, self._history_end = position.after, position.history_end
            return
        if position is not None:
            self._report_gap(OTHER_SOURCE)
        self._after = 0 if history is None else max(0, int(self._first_end - history))
        self._history_end = self._first_end if self._after < self._first_end else None

    def _next(self) -> Batch | Idle:
        if self._request is None:
            time.sleep(max(0.0, min(self._due - time.monotonic(), READ_SECONDS)))
            if time.monotonic() < self._due:
                return self._idle
            self._request = in_background(partial(self._next_page, self._after, self._history_end))
        if not wait([self._request], READ_SECONDS).done:
            return Idle.UNREACHABLE if self._idle is Idle.UNREACHABLE else Idle.WAITING
        request, self._request = self._request, None
        try:
            page = request.result()
        except NoResponseError as error:
            if self._idle is not Idle.UNREACHABLE:
                log.warning("waiting for %s (%s); no step is skipped", self._api.name, error)
            self._idle, self._due = Idle.UNREACHABLE, time.monotonic() + RETRY_SECONDS
            return self._idle
        if page.after > self._after or self._idle is Idle.UNREACHABLE:
            # The pause between two steps is no silence. Only steps that come empty are.
            self._idle = Idle.QUIET if page.after >= self._newest and not page.messages else Idle.WAITING
        self._after = page.after
        if self._history_end is not None and page.after >= self._history_end:
            self._history_end = None
        for text in page.gaps:
            self._report_gap(text)
        return self._decoder.messages(page.messages)

    # These run on the request's thread, one request at a time.

    def _next_page(self, after: int, history_end: int | None) -> _Page:
        first = after - after % self._step + self._step
        if first > self._newest:
            self._newest = self._newest_step(wanted=first)
        last = min(first + (self._page_steps - 1) * self._step, self._newest, history_end or self._newest)
        if last < first:
            return _Page(history_end if history_end and first > history_end else after)
        if not self._is_placed:
            return self._skip_to_data(after, history_end)
        try:
            page = self._read_steps(first, last)
        except QueryFailedError as error:  # a shorter range needs fewer samples, or leaves out the step at fault
            self._page_steps = max(1, (last - first) // self._step // 2)
            return (
                _Page(after) if last > first else _Page(last, gaps=[f"The step at {iso(last)} is left out: {error}."])
            )
        per_step = max(len(page.messages), 1) * self._step / (last - first + self._step)
        self._page_steps = max(1, min(int(PAGE_EVENTS / per_step), 4 * self._page_steps, PAGE_STEPS))
        return page

    def _newest_step(self, wanted: int = 0) -> int:
        """The last step whose samples are all in. It goes by the server's clock, since ours may be ahead of that."""
        reply = self._get("query", query="vector(time())")  # VictoriaMetrics gives even a scalar as a vector
        settled = reply.data_as(_OneVector).result[0].value[0] - self._delay
        self._due = time.monotonic() + min(wanted - settled, PROBE_SECONDS)
        self._clock_offset = settled - time.monotonic()
        return int(settled // self._step) * self._step

    def _skip_to_data(self, after: int, history_end: int | None) -> _Page:
        """Bisect for the oldest sample: a span of time has label names only if the server holds samples in it."""

        def holds_any(until: int) -> bool:
            return bool(self._get("labels", start=0, end=until).data_as(object))

        page, end = _Page(after), history_end or self._newest
        try:
            if not holds_any(after + self._step):
                page.after = min(end, bisect_left(range(end + 1), True, after, key=holds_any) - 1)
                if history_end is None and page.after < end:
                    page.gaps = [f"Prometheus no longer holds the steps from {iso(after)} to {iso(page.after)}."]
        except (InputError, QueryFailedError):  # not every server with this API allows the question
            if not after:
                raise InputError(
                    f"{self._api.name} does not say how far back it goes. Set `history`, as to 14d."
                ) from None
        self._is_placed = True
        return page

    def _read_steps(self, first: int, last: int) -> _Page:
        page = _Page(last)
        events: dict[tuple[float, tuple[tuple[str, str], ...]], dict[str, Any]] = defaultdict(dict)
        for name, query in self._queries.items():
            # Thanos is asked to fail rather than leave out a store that is away.
            span = {"start": first, "end": last, "step": self._step, "partial_response": "false"}
            reply = self._get("query_range", name, query=query, **span)
            for series in reply.data_as(_Matrix).result:
                labels = tuple(sorted(item for item in series.metric.items() if item[0] != "__name__"))
                for moment, value in series.values:
                    if name in (values := events[moment, labels]):
                        raise InputError(f"the query {name!r} gives series that differ only in name. Split it.")
                    values[name] = number_of(value)
            for warning in map(sample_of, reply.warnings or ()):
                if not warning.startswith("PromQL"):
                    page.gaps.append(f"The query {name!r} may lack series up to {iso(last)}: {warning}")
                elif name not in self._warned:
                    self._warned.add(name)
                    log.warning("the query %r: %s", name, warning)
        page.messages = [
            msgspec.json.encode(dict(labels) | events[moment, labels] | {self._time: iso(moment)})
            for moment, labels in sorted(events)
        ]
        return page

    def _get(self, endpoint: str, name: str = "", **query: Any) -> _ApiReply:
        status, reply = self._api.get(f"/api/v1/{endpoint}", _ApiReply, **query)
        if reply.status == "success":
            return reply
        problem = f"the query {name or endpoint!r} fails: {sample_of(reply.error)}"
        if status == 400:
            raise InputError(f"{problem}. Correct it in `queries`.")
        if name and "timed out" in reply.error:
            self._page_steps = max(1, self._page_steps // 2)
        raise (QueryFailedError if status == 422 else NoResponseError)(problem)

    def position(self, shard: str) -> Position:
        return PrometheusPosition(self._after, self._history_end)

    def end(self, shard: str) -> Position:
        return PrometheusPosition(self._first_end)

    def has_passed(self, shard: str, position: Position) -> bool:
        return not isinstance(position, PrometheusPosition) or self._after >= position.after

    def lag(self) -> int | None:
        """From the last step read to the newest that is due, which moves on while the server is away."""
        newest = int((time.monotonic() + self._clock_offset) // self._step) * self._step
        return max(newest - self._after, 0) if self._after else None

    def close(self) -> None:
        self._request = None
