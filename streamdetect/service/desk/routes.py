"""Puts the API and the page on an app, behind one guard."""

import threading
from http import HTTPStatus

from flask import Flask, Response, g, request
from werkzeug.exceptions import HTTPException

from streamdetect.config import Config
from streamdetect.errors import StreamdetectError, UnknownIncidentError, VerdictError
from streamdetect.service.desk.access import Access
from streamdetect.service.desk.api import as_json, build_api
from streamdetect.service.desk.desk import Desk
from streamdetect.service.desk.pages import build_pages
from streamdetect.service.desk.questions import TryAgainError
from streamdetect.web import Renderer, security_policy

MOST_AT_ONCE = 8  # the server has more threads, so that questions which wait cannot starve the probes
_STATUSES = {UnknownIncidentError: 404, VerdictError: 409, TryAgainError: 503}
_HEADERS = {
    "Content-Security-Policy": f"{security_policy()}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # with no-referrer, the page's own forms would not say where they are from
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def add_desk(app: Flask, desk: Desk, access: Access, config: Config) -> None:
    renderer = Renderer(config.timezone, "streamdetect.service.desk")
    turns = threading.Semaphore(MOST_AT_ONCE)

    def admit() -> None:
        access.check(request)
        if not turns.acquire(blocking=False):
            raise TryAgainError("too many requests are waiting for the monitor. Try again.")
        g.has_turn = True

    for blueprint in (build_api(desk), build_pages(desk, renderer, config.name)):
        blueprint.before_request(admit)
        app.register_blueprint(blueprint)

    @app.teardown_request
    def leave(_error: BaseException | None) -> None:
        if g.pop("has_turn", False):
            turns.release()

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
            response = as_json({"error": text})
        else:
            home = "../" * (request.path.count("/") - 1) or "./"
            response = Response(renderer.render("failure.html", status=HTTPStatus(status).phrase, text=text, home=home))
        response.status_code = status
        return response
