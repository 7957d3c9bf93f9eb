"""Reads the query, the form or the JSON of the request in hand. What cannot be used is refused with a 400."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from flask import request
from werkzeug.exceptions import BadRequest, UnsupportedMediaType

from streamdetect.config import Config
from streamdetect.config.destinations import Severity
from streamdetect.config.quantities import parse_duration
from streamdetect.errors import ConfigError, suggest
from streamdetect.events import Column
from streamdetect.monitor import Mute
from streamdetect.monitor.features.names import LONGEST_NAME
from streamdetect.web.incidents import IncidentService
from streamdetect.web.messages import ListQuery, SortOrder, VerdictFilter

MOST_LISTED, MOST_MARKED = 1000, 100
ENTITY = "entity."  # in a query or a form, comes before the name of each of an entity's fields
_LONGEST_MUTE_DAYS = 30

Name = Annotated[str, msgspec.Meta(max_length=100)]
Text = Annotated[str, msgspec.Meta(max_length=LONGEST_NAME)]
Shape = TypeVar("Shape")


class _ListArguments(msgspec.Struct):
    status: Literal["firing", "resolved"] | None = None
    watch: Name | None = None
    severity: Severity | None = None
    verdict: VerdictFilter | None = None
    search: Text = ""
    since: Name = ""
    until: Name = ""
    group: Name | None = None
    storm: Name | None = None
    members: bool = False
    sort: SortOrder = "time"
    offset: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=MOST_LISTED)] | None = None


class MuteArguments(msgspec.Struct, forbid_unknown_fields=True):
    duration: Name = msgspec.field(name="for")
    watch: Name | None = None
    entity: dict[str, Text] = {}
    reason: Text = ""
    by: Name = ""

    def start(self, service: IncidentService, config: Config) -> Mute:
        if self.watch and self.watch not in config.watches:
            raise BadRequest(f"there is no watch {self.watch!r}. {suggest(self.watch, config.watches)}")
        if not (self.watch or self.entity) or not all(self.entity.values()):
            raise BadRequest("say what to mute: a watch, an entity, or both.")
        watches = [config.watches[self.watch]] if self.watch else config.watches.values()
        if not any(self.entity.keys() <= set(watch.by) for watch in watches):
            known = "; ".join(dict.fromkeys(", ".join(watch.by) for watch in watches if watch.by)) or "none"
            raise BadRequest(
                f"nothing would be muted: an entity is named by fields of one `by`, which here are {known}."
            )
        try:
            seconds = parse_duration(self.duration, has_time=True)
        except ConfigError as error:
            raise BadRequest(str(error)) from None
        if not 1 <= seconds <= _LONGEST_MUTE_DAYS * 86_400:
            raise BadRequest(f"a mute lasts from 1s to {_LONGEST_MUTE_DAYS}d. For longer, use the watch's `where`.")
        return service.mute(self.watch or None, _masked(self.entity, config), seconds, author(self.by), self.reason)


def body(shape: type[Shape]) -> Shape:
    # Against CSRF: another site can send this type only after a CORS preflight, which this server never allows.
    if request.mimetype != "application/json":
        raise UnsupportedMediaType("send JSON, with the header Content-Type: application/json.")
    return parse(request.get_data() or b"{}", shape)


def parse(given: object, shape: type[Shape]) -> Shape:
    """From JSON, or from the fields of a query or a form."""
    try:
        if isinstance(given, bytes):
            return msgspec.json.decode(given, type=shape)
        return msgspec.convert(given, shape, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequest(f"the request cannot be used: {error}.") from None


def filled(fields: Mapping[str, str]) -> dict[str, str]:
    """A browser also sends the boxes that were left empty."""
    return {name: value for name, value in fields.items() if value}


def entity_in(fields: Mapping[str, str], config: Config) -> dict[str, str]:
    entity = {name.removeprefix(ENTITY): value for name, value in filled(fields).items() if name.startswith(ENTITY)}
    return _masked(parse(entity, dict[Text, Text]), config)


def _masked(entity: dict[str, str], config: Config) -> dict[str, str]:
    """A sensitive field's full value is refused, since it would be shown and stored."""
    for field, value in entity.items():
        if config.sensitive.apply(field, Column([value])).text(0) != value:
            raise BadRequest(f"{field} is sensitive, so give it as incidents show it, with its #.")
    return entity


def list_query(config: Config, now: float, limit: int) -> ListQuery:
    """A search for an entity looks inside groups and storms too."""
    asked, entity = parse(filled(request.args), _ListArguments), entity_in(request.args, config)
    return ListQuery(
        status=asked.status,
        watch=asked.watch,
        severity=asked.severity,
        verdict=asked.verdict,
        search=asked.search,
        entity=entity or None,
        since=_time(asked.since, config, now) if asked.since else -math.inf,
        until=_time(asked.until, config, now) if asked.until else math.inf,
        group=asked.group or asked.storm,
        members=asked.members or bool(asked.search.strip() or entity),
        sort=asked.sort,
        offset=asked.offset,
        limit=asked.limit or limit,
    )


def _time(text: str, config: Config, now: float) -> float:
    if not config.time:
        if not text.isdecimal():
            raise BadRequest(f"the time {text!r} cannot be used. The config has no `time`, so give an event's number.")
        return float(text) - 1  # people count events from 1
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or ZoneInfo(config.timezone)).timestamp()
    with suppress(ConfigError):
        return now - parse_duration(text, has_time=True)
    raise BadRequest(f"the time {text!r} cannot be used. Write one such as 2026-03-01T14:00, or how long ago: 6h.")


def login() -> str:
    return (request.authorization.username or "").strip()[:100] if request.authorization else ""


def author(named: str) -> str:
    """The name given, or else the one of the login, or else where the request came from."""
    return named.strip() or login() or f"someone at {request.remote_addr}"
