"""The schemas of a registry with Confluent's API. An id never changes its meaning, so each is fetched once."""

import importlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote
from uuid import UUID

import msgspec

from streamdetect.config.sources import RegistryServer
from streamdetect.errors import ConfigError, InputError
from streamdetect.events.connect_json import JsonSchemaFormat
from streamdetect.events.rejection import sample_of
from streamdetect.http_client import NoResponseError
from streamdetect.sources.http_api import HttpApi, in_background

log = logging.getLogger(__name__)

Format = Callable[[Sequence[bytes]], Sequence[bytes | None]]  # payloads to JSON, with None for a broken one

TIMEOUT_SECONDS = 10
RETRY_SECONDS = 1.0
WAIT_SECONDS = 0.1  # for a look-up, before the reader turns to other things
UNKNOWN_SECONDS = 10.0  # after which an unknown id is asked for again
MOST_SCHEMAS = 1000


def missing_extras() -> list[str]:
    """Those of "avro" and "protobuf" that are not installed."""
    missing = []
    for extra in ("avro", "protobuf"):
        try:
            importlib.import_module(f"streamdetect.events.{extra}")
        except ImportError:
            missing.append(extra)
    return missing


class SchemaPendingError(Exception):
    def __init__(self, lookup: Future[Any]) -> None:
        self.lookup = lookup


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Registered(msgspec.Struct, rename={"kind": "schemaType"}):
    schema: str = ""
    kind: str = "AVRO"
    references: list[_Reference] | None = None
    error_code: int = 0

    def require_extra(self) -> None:
        if self.schema and (extra := self.kind.lower()) in missing_extras():
            raise ConfigError(f"the topic holds {extra.title()}. Run: pip install 'streamdetect[{extra}]'")


class SchemaRegistry:
    def __init__(self, server: RegistryServer) -> None:
        self._api = HttpApi("the schema registry", server.url, server.sign_in, TIMEOUT_SECONDS)
        self._lookups: dict[bytes, Future[Format | None]] = {}
        self._unknown: dict[bytes, float] = {}  # when to ask again
        self._closed = threading.Event()
        self.is_away = False

    def require_extras(self, topics: Sequence[str]) -> None:
        """Fail now, and not at the first message, if a topic's latest schema needs an extra that is not installed."""
        with suppress(NoResponseError, InputError):  # the registry may be away, or let this user read only by id
            for topic in topics if missing_extras() else ():
                self._api.get(f"/subjects/{topic}-value/versions/latest", _Registered)[1].require_extra()

    def format_of(self, frame: bytes) -> Format | None:
        """`frame` is a zero and an id, or a one and a GUID. None if it has no usable schema.

        Raises a SchemaPendingError until the registry has answered, however long that takes.
        """
        if frame not in self._lookups or time.monotonic() > self._unknown.get(frame, float("inf")):
            if len(self._lookups) >= MOST_SCHEMAS:
                del self._lookups[oldest := next(iter(self._lookups))]
                self._unknown.pop(oldest, None)
            self._unknown.pop(frame, None)
            self._lookups[frame] = in_background(partial(self._look_up, frame))
            wait([self._lookups[frame]], WAIT_SECONDS)
        if not (lookup := self._lookups[frame]).done():
            raise SchemaPendingError(lookup)
        if (found := lookup.result()) is None:
            self._unknown.setdefault(frame, time.monotonic() + UNKNOWN_SECONDS)
        return found

    def close(self) -> None:
        self._closed.set()

    def _look_up(self, frame: bytes) -> Format | None:
        name = f"guids/{UUID(bytes=frame[1:])}" if frame[0] else f"ids/{int.from_bytes(frame[1:])}"
        if not frame[0] and frame[1] >= 0x80:  # an id is a positive int32, and any other gets the 404 of a wrong path
            return None
        try:
            return self._build(f"/schemas/{name}")
        except (ValueError, RecursionError) as error:
            log.debug("cannot use the schema %s of %s: %s", name, self._api.name, sample_of(str(error)))
            return None

    def _build(self, path: str) -> Format:
        found = self._get(path)
        found.require_extra()
        if found.kind == "AVRO":
            from streamdetect.events.avro import AvroFormat

            return AvroFormat(found.schema, list(dict.fromkeys(self._references(found).values())))
        if found.kind == "PROTOBUF":
            from streamdetect.events.protobuf import ProtobufFormat

            found = self._get(path, format="serialized")
            return ProtobufFormat(found.schema, self._references(found, format="serialized"))
        return JsonSchemaFormat(found.schema)

    def _references(self, schema: _Registered, **query: str) -> dict[str, str]:
        """By name, every schema that this one needs, each after those that it needs itself."""
        texts: dict[str, str] = {}
        for each in schema.references or ():
            if each.name not in texts:
                found = self._get(
                    f"/subjects/{quote(each.subject, '')}/versions/{each.version}", deleted="true", **query
                )
                texts |= self._references(found, **query) | {each.name: found.schema}
        return texts

    def _get(self, path: str, **query: str) -> _Registered:
        """Waits for as long as the registry is away. Raises a ValueError if it has no such schema."""
        while not self._closed.is_set():
            try:
                status, found = self._api.get(path, _Registered, **query)
                if "format" in query and (status == 501 or "{" in found.schema):
                    raise InputError(
                        f"{self._api.name} cannot give Protobuf schemas as `format=serialized`. Upgrade it."
                    )
                # A 404 without the registry's own code is from a proxy, or a wrong path.
                if not found.schema and found.error_code // 100 != 404:
                    raise NoResponseError(f"HTTP {status}")
            except NoResponseError as error:
                if not self.is_away:
                    log.warning("waiting for %s (%s); no message is skipped", self._api.name, error)
                self.is_away = True
                self._closed.wait(RETRY_SECONDS)
                continue
            self.is_away = False
            if found.schema:
                return found
            break
        raise ValueError("it is not there")
