"""The live pages. Their links are relative, so that they work under any path behind a proxy."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import msgspec
import werkzeug
from flask import Blueprint, redirect, request
from werkzeug.exceptions import BadRequest

from streamdetect.config import Config
from streamdetect.config.destinations import Severity
from streamdetect.config.quantities import elapsed
from streamdetect.errors import UnknownIncidentError, VerdictError
from streamdetect.monitor import Incident, moment
from streamdetect.text import local
from streamdetect.web import arguments
from streamdetect.web.arguments import ENTITY, MOST_MARKED, MuteArguments, Name, author, entity_in, filled, parse
from streamdetect.web.incidents import IncidentList, IncidentService
from streamdetect.web.messages import ListQuery, VerdictKind
from streamdetect.web.render import Renderer
from streamdetect.web.swimlanes import Lane, LaneCell, swimlanes

REFRESH_SECONDS = 10
PAGE_SIZE, FEW = 50, 10
_NOT_FILTERS = ("offset", "all", "marked")  # of the query's fields, those that a link to another list leaves out

Page = str | tuple[str, int] | werkzeug.Response


class _VerdictForm(msgspec.Struct):
    verdict: VerdictKind
    by: Name = ""
    seen: int | None = None


def root() -> str:
    """The way from the page asked for to the first."""
    return "../" * (request.path.count("/") - 1) or "./"


def address(page: str, entity: Mapping[str, str] = {}, /, **query: object) -> str:
    fields = {ENTITY + field: value for field, value in entity.items()} | query
    return f"{root()}{page}?{urlencode({name: value for name, value in fields.items() if value})}".removesuffix("?")


class Pages:
    def __init__(self, service: IncidentService, renderer: Renderer, config: Config) -> None:
        self._service, self._renderer, self._config = service, renderer, config
        self._zone = ZoneInfo(config.timezone) if config.time else None
        self._entity_fields = list({frozenset(watch.by): watch.by for watch in config.watches.values()}.values())
        self.blueprint = pages = Blueprint("pages", __name__)
        pages.get("/")(self.overview)
        pages.get("/incidents")(self.incidents)
        pages.post("/incidents")(self.give_many)
        pages.get("/incidents/<prefix>")(self.incident)
        pages.post("/incidents/<prefix>")(self.give)
        pages.get("/timeline")(self.timeline)
        pages.get("/entities")(self.entities)
        pages.get("/entity")(self.entity)
        pages.get("/mutes")(self.mutes)
        pages.post("/mutes")(self.mute)
        pages.post("/mutes/<prefix>")(self.unmute)

    def overview(self) -> Page:
        if request.args:
            return redirect(address("incidents", **self._filters()))
        listed, overview = self._service.listed(ListQuery(limit=FEW))
        return self._render("overview.html", listed=listed, overview=overview, refresh=REFRESH_SECONDS)

    def incidents(self, **outcome: object) -> str:
        query = self._query()
        listed, overview = self._service.listed(query)
        return self._render("list.html", listed=listed, overview=overview, query=query, **outcome)

    def give_many(self) -> Page:
        form = parse(request.form.to_dict(), _VerdictForm)
        ticked = dict(each.partition(":")[::2] for each in request.form.getlist("incident"))
        if not 0 < len(ticked) <= MOST_MARKED:
            return self.incidents(problem=f"Tick the incidents to mark first, at most {MOST_MARKED}."), 400
        seen = parse(ticked, dict[Name, int])
        outcome = self._service.give_many(seen, form.verdict, author(form.by))
        if outcome.refused:
            return self.incidents(outcome=outcome), 409
        query = self._filters() | {"offset": request.args.get("offset", ""), "marked": str(len(outcome.incidents))}
        return redirect(address("incidents", **query), 303)

    def incident(self, prefix: str, problem: str = "") -> str:
        incident, answer = self._service.find(prefix, with_trace=True)
        query = ListQuery(group=incident.id, sort="score", limit=FEW)
        listed = self._service.listed(query)[0] if incident.members else IncidentList([], False, 0)
        mutes = [each for each in answer.mutes if each.covers(incident.watch, incident.entity)]
        return self._render(
            "one.html", incident=incident, trace=answer.trace, members=listed, mutes=mutes, problem=problem,
            subject=self._subject(incident),
        )  # fmt: skip

    def give(self, prefix: str) -> Page:
        form = parse(request.form.to_dict(), _VerdictForm)
        try:
            return redirect(self._service.give(prefix, form.verdict, author(form.by), form.seen).id, 303)
        except VerdictError as error:
            return self.incident(prefix, str(error)), 409

    def timeline(self) -> str:
        query = msgspec.structs.replace(self._query(), members=True, offset=0, limit=None)
        found, filters = self._service.search(query), self._filters()
        # The monitor's own alerts are left out, since they are on the wall clock.
        headlines = [each for each in found.headlines if each.watch in self._config.watches]
        reached = moment(found.overview.last_event, found.overview.events - 1)
        first = max(query.since, min((each.opened for each in headlines), default=reached))
        last = min(query.until - 1e-3, max([reached, *(each.opened for each in headlines)]))

        def link(lane: Lane, cell: LaneCell | None = None) -> str:
            if not cell and self._is_entity(lane.entity):
                return address("entity", lane.entity)
            span = {"since": self._as_typed(cell.start), "until": self._as_typed(cell.end)} if cell else {}
            narrowed = filters | span | {"members": "true"} | ({"watch": lane.watch} if lane.watch else {})
            return address("incidents", lane.entity, **narrowed)

        lanes = swimlanes(headlines, self._zone, (first, max(first, last)))
        return self._render("timeline.html", lanes=lanes, link=link, overview=found.overview)

    def entities(self) -> str:
        return self._render("entities.html")

    def entity(self) -> str:
        entity = entity_in(request.args, self._config)
        watches = [name for name, watch in self._config.watches.items() if set(watch.by) == entity.keys()]
        wider = [name for name, watch in self._config.watches.items() if entity and set(watch.by) > entity.keys()]
        if not (watches or wider):
            raise BadRequest(f"no watch has entities named by {', '.join(entity) or 'no field'}.")
        listed, overview = self._service.listed(ListQuery(entity=entity, members=True, limit=2 * FEW))
        profiles = {each.watch: each for each in self._service.profiles(entity)}
        mutes = [mute for mute in overview.mutes if any(mute.covers(watch, entity) for watch in watches + wider)]
        return self._render(
            "entity.html", entity=entity, watches=watches, profiles=profiles, listed=listed, overview=overview,
            mutes=mutes,
        )  # fmt: skip

    def mutes(self, problem: str = "") -> str:
        entity, overview = entity_in(request.values, self._config), self._service.overview()
        return self._render("mutes.html", overview=overview, entity=entity, form=request.values, problem=problem)

    def mute(self) -> Page:
        fields = {name: value for name, value in filled(request.form).items() if not name.startswith(ENTITY)}
        try:
            asked = parse(fields | {"entity": entity_in(request.form, self._config)}, MuteArguments)
            asked.start(self._service, self._config)
        except BadRequest as error:
            return self.mutes(str(error.description)), 400
        return redirect(address("mutes"), 303)

    def unmute(self, prefix: str) -> Page:
        with suppress(UnknownIncidentError):  # a double tap, or it has just run out
            self._service.unmute(prefix)
        return redirect(address("mutes"), 303)

    def _query(self) -> ListQuery:
        return arguments.list_query(self._config, self._service.wall_clock(), PAGE_SIZE)

    def _filters(self) -> dict[str, str]:
        return {name: value for name, value in filled(request.args).items() if name not in _NOT_FILTERS}

    def _is_entity(self, entity: Mapping[str, str]) -> bool:
        return bool(entity) and any(entity.keys() == set(fields) for fields in self._entity_fields)

    def _subject(self, incident: Incident) -> dict[str, str] | None:
        """Its entity, or the part that its group shares. None for a storm, a drift or one of the monitor's alerts."""
        watch, group, entity = self._config.watches.get(incident.watch), self._config.group, incident.entity
        if watch is None or entity.keys() != set(watch.by):
            return None
        if incident.members and group and group.by and set(group.by) <= entity.keys():
            return {field: entity[field] for field in group.by}
        return entity

    def _as_typed(self, seconds: float) -> str:
        """As a filter's box holds it."""
        if not self._zone:
            return f"{seconds + 1:.0f}"
        time = local(seconds, self._zone)
        return (time if time.fold else time.replace(tzinfo=None)).isoformat()  # a repeated hour needs its offset

    def _from_now(self, time: str) -> str:
        seconds = moment(time, 0.0) - self._service.wall_clock()
        length = elapsed(abs(seconds))
        return "just now" if abs(seconds) < 2 else f"in {length}" if seconds > 0 else f"{length} ago"

    def _render(self, template: str, **values: Any) -> str:
        return self._renderer.render(
            template, config=self._config, address=address, arguments=request.args, filters=self._filters(),
            login=arguments.login(), from_now=self._from_now, entity_fields=self._entity_fields,
            severities=get_args(Severity), most_marked=MOST_MARKED, **values,
        )  # fmt: skip
