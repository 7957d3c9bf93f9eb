"""Carries requests between the members of a monitor, through the Redis that holds their state.

Every member reads one stream of requests, answers for the shards that it holds, and pushes that to the asker's list.
Events to be scored may hold sensitive values, so those requests are published instead: Redis stores nothing of them.
"""

import threading
import time
import uuid
from collections.abc import Callable

import msgspec

from streamdetect.service.loop import LiveLoop
from streamdetect.state import UnavailableError
from streamdetect.state.redis import RedisStore
from streamdetect.web.messages import ANSWER_SECONDS, Answer, ScoreQuery, ShardRequest, TryAgainError, count_missing

BLOCK_SECONDS = 1  # less than the client's timeout
KEEP_SECONDS = 60
MOST_REQUESTS = 1000
RETURN_SECONDS = 3.0  # the part of the asker's timeout that is kept for the journal and the reply
_FIELD = b"letter"  # of a stream entry. Members of every version read it, so it cannot be renamed


class _Envelope(msgspec.Struct):
    member: str
    reply_to: str
    request: ShardRequest


class Relay:
    def __init__(self, store: RedisStore, loop: LiveLoop) -> None:
        self._store, self._loop = store, loop
        self._stream, self._member = f"{store.prefix}:questions", uuid.uuid4().hex
        self._stop = threading.Event()
        self._after: bytes | None = None  # the id of the last request read
        self._channel = f"{self._stream}:{store.database}"  # channels are shared by all databases
        self._threads = [
            threading.Thread(target=self._listen, args=(read,), name="relay", daemon=True)
            for read in (self._read_stream, self._read_channel)
        ]
        for thread in self._threads:
            thread.start()

    def ask(self, request: ShardRequest) -> list[Answer]:
        """Ask this member's shards, and then the other members until every shard has answered or time is up."""
        answers = self._loop.ask(request)
        if not count_missing(request, answers):
            return answers
        client, deadline = self._store.client, time.monotonic() + ANSWER_SECONDS
        envelope = _Envelope(self._member, f"{self._store.prefix}:answers:{uuid.uuid4().hex}", request)
        try:
            with self._store.reaching():
                body = msgspec.msgpack.encode(envelope)
                if isinstance(request, ScoreQuery):
                    client.publish(self._channel, body)
                else:
                    sending = client.pipeline().xadd(self._stream, {_FIELD: body}, maxlen=MOST_REQUESTS)
                    sending.expire(self._stream, KEEP_SECONDS).execute()
                while count_missing(request, answers) and time.monotonic() < deadline and not self._stop.is_set():
                    if reply := client.blpop([envelope.reply_to], BLOCK_SECONDS):
                        answers = [*answers, *msgspec.msgpack.decode(reply[1], type=list[Answer])]
        except UnavailableError as error:
            if not answers or isinstance(request, ScoreQuery):
                raise TryAgainError(f"{error}, so the other members cannot be asked. Try again.") from None
        return answers

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _listen(self, read: Callable[[], None]) -> None:
        while not self._stop.is_set():
            try:
                with self._store.reaching():
                    read()
            except UnavailableError:  # which the saver reports
                self._stop.wait(BLOCK_SECONDS)

    def _read_stream(self) -> None:
        client = self._store.client
        self._after = self._after or b"%d" % (1000 * (self._now() - ANSWER_SECONDS))
        for _, entries in client.xread({self._stream: self._after}, block=250):
            for self._after, fields in entries:
                # A member that was frozen must not act on a verdict whose sender was told that it failed.
                age = self._now() - int(self._after.partition(b"-")[0]) / 1000
                self._answer(fields[_FIELD], age)

    def _read_channel(self) -> None:
        with self._store.client.pubsub(ignore_subscribe_messages=True) as channel:
            channel.subscribe(self._channel)
            while not self._stop.is_set():
                if message := channel.get_message(timeout=BLOCK_SECONDS / 4):
                    self._answer(message["data"], age=0.0)

    def _answer(self, body: bytes, age: float) -> None:
        try:
            envelope = msgspec.msgpack.decode(body, type=_Envelope)
        except msgspec.DecodeError:  # from a member of another version
            return
        timeout = ANSWER_SECONDS - RETURN_SECONDS - age
        if envelope.member != self._member and timeout > 0 and (answers := self._loop.ask(envelope.request, timeout)):
            replying = self._store.client.pipeline().rpush(envelope.reply_to, msgspec.msgpack.encode(answers))
            replying.expire(envelope.reply_to, KEEP_SECONDS).execute()

    def _now(self) -> float:
        """Redis's own clock, on which all members agree."""
        seconds, microseconds = self._store.client.time()
        return seconds + microseconds / 1e6
