"""The JSON API, and the Flask app that puts it and the pages behind one access check."""

import threading
from http import HTTPStatus
from typing import Annotated, Literal

import msgspec
from flask import Blueprint, Flask, Response, g, request
from werkzeug.exceptions import BadRequest, HTTPException

from streamdetect.config import Config
from streamdetect.errors import StreamdetectError, UnknownIncidentError, VerdictError
from streamdetect.web.access import Access
from streamdetect.web.arguments import MOST_MARKED, MuteArguments, Name, author, body, list_query, parse
from streamdetect.web.incidents import IncidentService
from streamdetect.web.messages import TryAgainError, VerdictKind
from streamdetect.web.pages import Pages, root
from streamdetect.web.render import Renderer, security_policy

MOST_SCORED = 100
MOST_AT_ONCE = 8  # the server has more threads, so that waiting requests cannot starve the probes
_STATUSES = {UnknownIncidentError: 404, VerdictError: 409, TryAgainError: 503}
_HEADERS = {
    "Content-Security-Policy": f"{security_policy()}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, the page's own forms would not say where they are from
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class _UndoBody(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    by: Name = ""
    seen: int | None = None


class _MarkBody(_UndoBody):
    verdict: Literal["normal", "real"]


class _VerdictsBody(msgspec.Struct, forbid_unknown_fields=True):
    incidents: Annotated[list[Name], msgspec.Meta(min_length=1, max_length=MOST_MARKED)]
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

    for blueprint in (_api(service, config), Pages(service, renderer, config).blueprint):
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
            return _as_json({"error": text}, status)
        page = renderer.render("failure.html", status=HTTPStatus(status).phrase, text=text, home=root())
        return Response(page, status)

    return app


def _api(service: IncidentService, config: Config) -> Blueprint:
    api = Blueprint("api", __name__, url_prefix="/api")

    @api.get("/status")
    def status() -> Response:
        return _as_json(service.overview())

    @api.get("/incidents")
    def incidents() -> Response:
        return _as_json(service.listed(list_query(config, service.wall_clock(), limit=100))[0])

    @api.get("/incidents/<prefix>")
    def incident(prefix: str) -> Response:
        return _as_json(service.find(prefix)[0])

    @api.post("/incidents/<prefix>/mark")
    def mark(prefix: str) -> Response:
        asked = body(_MarkBody)
        return _as_json(service.give(prefix, asked.verdict, author(asked.by), asked.seen))

    @api.post("/incidents/<prefix>/undo")
    def undo(prefix: str) -> Response:
        asked = body(_UndoBody)
        return _as_json(service.give(prefix, "undone", author(asked.by), asked.seen))

    @api.post("/verdicts")
    def verdicts() -> Response:
        asked = body(_VerdictsBody)
        return _as_json(service.give_many(dict.fromkeys(asked.incidents), asked.verdict, author(asked.by)))

    @api.post("/mutes")
    def mute() -> Response:
        return _as_json(body(MuteArguments).start(service, config))

    @api.delete("/mutes/<prefix>")
    def unmute(prefix: str) -> Response:
        return _as_json(service.unmute(prefix))

    @api.post("/score")
    def score() -> Response:
        given = bytes(body(msgspec.Raw))
        is_list = given.lstrip().startswith(b"[")
        events = list(map(bytes, parse(given, list[msgspec.Raw]))) if is_list else [given]
        if len(events) > MOST_SCORED:
            raise BadRequest(
                f"send at most {MOST_SCORED} events at once, since the stream waits while they are scored."
            )
        if config.format:  # each event is a line of a text log
            events = [parse(event, str).encode() for event in events]
        scores = service.score(events)
        if not is_list and scores[0].rejected:
            raise BadRequest(f"the event cannot be read: {scores[0].rejected}.")
        return _as_json(scores if is_list else scores[0])

    return api


def _as_json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value) + b"\n", status, mimetype="application/json")
