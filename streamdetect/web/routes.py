"""The JSON API and the incident page, as one Flask app behind one access check."""

import threading
from http import HTTPStatus
from typing import Annotated, Literal, TypeVar

import msgspec
import werkzeug
from flask import Blueprint, Flask, Response, g, redirect, request
from werkzeug.exceptions import BadRequest, HTTPException, UnsupportedMediaType

from streamdetect.config import Config
from streamdetect.errors import StreamdetectError, UnknownIncidentError, VerdictError
from streamdetect.web.access import Access
from streamdetect.web.incidents import IncidentList, IncidentService, ListQuery, TryAgainError, VerdictKind
from streamdetect.web.render import Renderer, security_policy

REFRESH_SECONDS = 10
MEMBERS_SHOWN = 20
MOST_AT_ONCE = 8  # the server has more threads, so that waiting requests cannot starve the probes
_STATUSES = {UnknownIncidentError: 404, VerdictError: 409, TryAgainError: 503}
_HEADERS = {
    "Content-Security-Policy": f"{security_policy()}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, the page's own forms would not say where they are from
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

MOST_LISTED, MOST_SCORED = 1000, 100
Name = Annotated[str, msgspec.Meta(max_length=100)]
Shape = TypeVar("Shape")


class _ListArguments(msgspec.Struct):
    status: Literal["firing", "resolved"] | None = None
    watch: Name | None = None
    group: Name | None = None
    storm: Name | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=MOST_LISTED)] = 100


class _UndoBody(msgspec.Struct, forbid_unknown_fields=True):
    by: Name = ""


class _MarkBody(msgspec.Struct, forbid_unknown_fields=True):
    verdict: Literal["normal", "real"]
    by: Name = ""


class _VerdictForm(msgspec.Struct):
    verdict: VerdictKind
    by: Name = ""


def build_app(service: IncidentService, access: Access, config: Config) -> Flask:
    app, renderer = Flask(__name__, static_folder=None), Renderer(config.timezone)
    slots = threading.Semaphore(MOST_AT_ONCE)

    def admit() -> None:
        access.check(request)
        if not slots.acquire(blocking=False):
            raise TryAgainError("too many requests are waiting for the monitor. Try again.")
        g.has_slot = True

    for blueprint in (_api(service, config), _pages(service, renderer, config.name)):
        blueprint.before_request(admit)
        app.register_blueprint(blueprint)

    @app.teardown_request
    def leave(_error: BaseException | None) -> None:
        if g.pop("has_slot", False):
            slots.release()

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        response = failure(str(error.description), error.code or 500)
        response.headers.extend(header for header in error.get_headers() if header[0] != "Content-Type")
        return response

    @app.errorhandler(StreamdetectError)
    def explain(error: StreamdetectError) -> Response:
        return failure(str(error), next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 500))

    def failure(text: str, status: int) -> Response:
        if request.path.startswith("/api/"):
            response = _as_json({"error": text})
        else:
            home = "../" * (request.path.count("/") - 1) or "./"
            response = Response(renderer.render("failure.html", status=HTTPStatus(status).phrase, text=text, home=home))
        response.status_code = status
        return response

    return app


def _api(service: IncidentService, config: Config) -> Blueprint:
    api = Blueprint("api", __name__, url_prefix="/api")

    @api.get("/incidents")
    def incidents() -> Response:
        return _as_json(service.list(_list_query()))

    @api.get("/incidents/<prefix>")
    def incident(prefix: str) -> Response:
        return _as_json(service.find(prefix)[0])

    @api.post("/incidents/<prefix>/mark")
    def mark(prefix: str) -> Response:
        body = _body(_MarkBody)
        return _as_json(service.give(prefix, body.verdict, _author(body.by)))

    @api.post("/incidents/<prefix>/undo")
    def undo(prefix: str) -> Response:
        return _as_json(service.give(prefix, "undone", _author(_body(_UndoBody).by)))

    @api.post("/score")
    def score() -> Response:
        body = bytes(_body(msgspec.Raw))
        is_list = body.lstrip().startswith(b"[")
        events = list(map(bytes, _parse(body, list[msgspec.Raw]))) if is_list else [body]
        if len(events) > MOST_SCORED:
            raise BadRequest(
                f"send at most {MOST_SCORED} events at once, since the stream waits while they are scored."
            )
        if config.format:  # each event is a line of a text log
            events = [_parse(event, str).encode() for event in events]
        scores = service.score(events)
        if not is_list and scores[0].rejected:
            raise BadRequest(f"the event cannot be read: {scores[0].rejected}.")
        return _as_json(scores if is_list else scores[0])

    return api


def _pages(service: IncidentService, renderer: Renderer, monitor: str) -> Blueprint:
    """Its links are relative, so that it works under any path behind a proxy."""
    pages = Blueprint("pages", __name__)

    @pages.get("/")
    def incidents() -> str:
        asked = _list_query()
        longer = request.args.to_dict() | {"limit": str(MOST_LISTED)} if asked.limit < MOST_LISTED else None
        listed = service.list(asked)
        return renderer.render("list.html", monitor=monitor, listed=listed, longer=longer, refresh=REFRESH_SECONDS)

    @pages.get("/incidents/<prefix>")
    def incident(prefix: str) -> str:
        incident, answer = service.find(prefix)
        members = IncidentList([], more=False, shards_missing=0)
        if incident.members:
            members = service.list(ListQuery(group=incident.id, limit=MEMBERS_SHOWN))
        login = request.authorization and request.authorization.username
        return renderer.render(
            "one.html", monitor=monitor, incident=incident, trace=answer.trace, members=members, login=login
        )

    @pages.post("/incidents/<prefix>")
    def give(prefix: str) -> werkzeug.Response:
        form = _parse(request.form.to_dict(), _VerdictForm)
        return redirect(service.give(prefix, form.verdict, _author(form.by)).id, 303)

    return pages


def _as_json(value: object) -> Response:
    return Response(msgspec.json.encode(value) + b"\n", mimetype="application/json")


def _body(shape: type[Shape]) -> Shape:
    # Against CSRF: another site can send this type only after a CORS preflight, which this server never allows.
    if request.mimetype != "application/json":
        raise UnsupportedMediaType("send JSON, with the header Content-Type: application/json.")
    return _parse(request.get_data() or b"{}", shape)


def _parse(given: object, shape: type[Shape]) -> Shape:
    """From JSON, or from the fields of a query or a form."""
    try:
        if isinstance(given, bytes):
            return msgspec.json.decode(given, type=shape)
        return msgspec.convert(given, shape, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequest(f"the request cannot be used: {error}.") from None


def _list_query() -> ListQuery:
    query = _parse(request.args.to_dict(), _ListArguments)
    return ListQuery(query.status, query.watch, query.group or query.storm, query.limit)


def _author(named: str) -> str:
    """The name given, or else the one of the login, or else where the request came from."""
    login = request.authorization.username if request.authorization else None
    return named.strip() or (login or "").strip()[:100] or f"someone at {request.remote_addr}"
