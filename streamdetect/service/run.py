"""Starting and stopping the live monitor."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from streamdetect.config import Address, Config
from streamdetect.config.sources import KafkaSource
from streamdetect.destinations.dispatcher import Dispatcher, draining
from streamdetect.errors import ConfigError, StateError, StreamdetectError
from streamdetect.events import Decoder
from streamdetect.monitor import Monitor, Shard
from streamdetect.service.loop import LiveLoop
from streamdetect.service.probes import add_probes
from streamdetect.service.scores import ScoreWriter
from streamdetect.service.shard import MemberContext
from streamdetect.sources import open_source
from streamdetect.state import Store, open_store
from streamdetect.web.access import Access
from streamdetect.web.incidents import IncidentService, Shards
from streamdetect.web.routes import build_app
from streamdetect.web.server import bind, serving

log = logging.getLogger(__name__)

# How long to wait on destinations that take nothing: at the end of the input, and when told to stop.
END_TIMEOUT_SECONDS = 30
STOP_TIMEOUT_SECONDS = 3
SCORES_SECONDS = 2.0  # to send scores before the last save, since the next start sends again all that it holds
# While the loop is busy, a request waits this long for the GIL, several times over. Python's default is 5 ms.
SWITCH_SECONDS = 0.001


def run(config: Config) -> None:
    """Monitor the config's source until SIGTERM, SIGINT or the end of standard input."""
    if config.shard_by and not (isinstance(config.source, KafkaSource) and config.storage.redis):
        raise ConfigError(
            "`shard_by` splits the work by Kafka partition, and each partition's state must be able to follow it. "
            "Use a kafka:// source and `state: redis://HOST:6379/0`, or remove `shard_by`."
        )
    if isinstance(config.source, KafkaSource) and config.storage.keep and not config.storage.redis:
        log.info("state is in a directory, so run one member only; a standby needs `state: redis://...`")
    # A whole monitor is built now, so that a standby reports a mistake in a watch at its start, not on taking over.
    decoder = Monitor(config, Shard()).decoder
    sys.setswitchinterval(SWITCH_SECONDS)
    with ExitStack() as stack:
        stop = stack.enter_context(stop_on_signals())
        store = stack.enter_context(closing(open_store(config)))
        listener = stack.enter_context(bind(config.listen))
        bound = Address(*listener.getsockname()[:2])
        access = Access(config.web, bound)
        dispatcher = stack.enter_context(closing(Dispatcher(config.destinations, page=access.url)))
        executor = stack.enter_context(ThreadPoolExecutor(1, "state"))
        scores = stack.enter_context(closing(ScoreWriter(config.scores, time.monotonic))) if config.scores else None
        member = MemberContext(config, dispatcher, executor, time.monotonic, time.time, scores=scores)
        loop, shards = stack.enter_context(_live_loop(member, store, decoder))
        app = build_app(IncidentService(shards, time.time), access, config)
        add_probes(app, loop)
        stack.enter_context(serving(app, listener))
        stack.callback(loop.inbox.close)
        log.info("metrics are at http://%s/metrics", bound)
        if access.off:
            log.warning("%s", access.off)
        else:
            log.info("incidents are at %s/", access.url)
        try:
            while not stop.is_set() and loop.step():
                pass
        except StreamdetectError:
            # Save and deliver what was found before the source failed. After any other error the state may be corrupt.
            _wind_down(loop, stop, scores)
            raise
        saved = _wind_down(loop, stop, scores)
        log.info("stopped after %s events in this run, %s of them rejected", f"{loop.events:,}", f"{loop.rejected:,}")
        if not saved:
            raise StateError("the state could not be saved, so the next start goes on from the last checkpoint.")
        _report_unsent(member, ended=not stop.is_set())


@contextmanager
def _live_loop(member: MemberContext, store: Store, decoder: Decoder) -> Iterator[tuple[LiveLoop, Shards]]:
    """The loop, and the way to every shard. With state in Redis, some shards may be on other members."""
    connect = partial(open_source, member.config, decoder)
    if not member.config.storage.redis:
        with closing(LiveLoop(connect, store, member)) as loop:
            yield loop, loop
        return

    # redis-py is slow to import.
    from streamdetect.service.relay import Relay
    from streamdetect.service.split_keys import SplitKeys
    from streamdetect.state.redis import RedisStore

    assert isinstance(store, RedisStore)
    split_keys = SplitKeys(store, member.executor, member.clock) if member.config.shard_by else None
    with closing(LiveLoop(connect, store, member, split_keys)) as loop, closing(Relay(store, loop)) as relay:
        yield loop, relay


def _wind_down(loop: LiveLoop, stop: threading.Event, scores: ScoreWriter | None) -> bool:
    """Save, and then send what is waiting, since whoever asked for the stop may not wait long. Returns if it saved."""
    loop.inbox.close()
    if scores and not scores.error:
        scores.drain(SCORES_SECONDS)
    saved = loop.save_last(loop.shards)
    started = time.monotonic()

    def give_up(stalled: float) -> bool:
        if not stop.is_set():
            return stalled > END_TIMEOUT_SECONDS
        is_safe = saved and loop.config.storage.keep  # the next start sends the rest
        return (time.monotonic() - started if is_safe else stalled) > STOP_TIMEOUT_SECONDS

    loop.flush(give_up)
    for stalled in draining(lambda: scores.pending if scores else 0):
        if give_up(stalled):
            break
    return saved


def _report_unsent(member: MemberContext, *, ended: bool) -> None:
    """Raise an error if changes or scores will never be sent, and warn if the next start will send them.

    Those that were refused or dropped count only if the input `ended`. In a stopped service they may be weeks old.
    """
    counts = {each.route.name: each.pending + (each.route.lost if ended else 0) for each in member.dispatcher.workers}
    if scores := member.scores:
        counts["`scores`"] = scores.pending + (scores.dropped if ended else 0)
    if unsent := ", ".join(f"{count:,} for {name}" for name, count in counts.items() if count):
        if ended or not member.config.storage.keep:
            raise StreamdetectError(f"some messages were never delivered: {unsent}. Check their settings, and the log.")
        log.warning("some messages are saved, to be delivered after the next start: %s", unsent)


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    stop = threading.Event()

    def handle(number: int, _frame: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)  # a second signal does not wait for deliveries

    previous = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
