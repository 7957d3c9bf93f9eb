"""The incident page. Its links are relative, so that it works under any path behind a proxy."""

import msgspec
from flask import Blueprint, redirect, request
from werkzeug import Response

from streamdetect.service.desk.desk import Desk, Listed
from streamdetect.service.desk.questions import Kind, Listing
from streamdetect.service.desk.requests import MOST_LISTED, Name, listing, read, who
from streamdetect.web import Renderer

REFRESH_SECONDS = 10
MEMBERS_SHOWN = 20


class _Form(msgspec.Struct):
    verdict: Kind
    by: Name = ""


def build_pages(desk: Desk, renderer: Renderer, monitor: str) -> Blueprint:
    pages = Blueprint("pages", __name__)

    @pages.get("/")
    def incidents() -> str:
        asked = listing()
        longer = request.args.to_dict() | {"limit": str(MOST_LISTED)} if asked.limit < MOST_LISTED else None
        listed = desk.list(asked)
        return renderer.render("list.html", monitor=monitor, listed=listed, longer=longer, refresh=REFRESH_SECONDS)

    @pages.get("/incidents/<prefix>")
    def incident(prefix: str) -> str:
        incident, answer = desk.find(prefix)
        members = Listed([], more=False, shards_missing=0)
        if not incident.entity:  # as a storm has none
            members = desk.list(Listing(watch=incident.watch, storm=incident.id, limit=MEMBERS_SHOWN))
        login = request.authorization and request.authorization.username
        return renderer.render(
            "one.html", monitor=monitor, incident=incident, trace=answer.trace, members=members, login=login
        )

    @pages.post("/incidents/<prefix>")
    def give(prefix: str) -> Response:
        form = read(request.form.to_dict(), _Form)
        return redirect(desk.give(prefix, form.verdict, who(form.by)).id, 303)

    return pages
