"""Fills in the templates."""

import base64
import hashlib
from functools import cache, partial
from importlib.resources import files
from typing import Any
from zoneinfo import ZoneInfo

import jinja2
from markupsafe import Markup

from streamdetect.config import OWN_WATCH
from streamdetect.monitor import MEANINGS, UNDOINGS, current_verdict
from streamdetect.text import printable
from streamdetect.web import wording
from streamdetect.web.chart import charts


@cache
def _style() -> str:
    return files(__package__).joinpath("style.css").read_text("utf-8")


@cache
def security_policy() -> str:
    """Allows the one style sheet, by its hash, and nothing else: no script, and no request."""
    digest = base64.b64encode(hashlib.sha256(_style().encode()).digest()).decode()
    return f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; form-action 'self'; base-uri 'none'"


def _visible(value: Any) -> Any:
    """HTML escaping lets through the characters that reverse or hide the text around them, so replace those."""
    return printable(value) if type(value) is str else value


class Renderer:
    """Times are shown in `timezone`. Each of `packages` has a folder of further templates."""

    def __init__(self, timezone: str, *packages: str) -> None:
        zone = ZoneInfo(timezone)
        self._templates = jinja2.Environment(
            loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (*packages, "streamdetect.web")]),
            autoescape=True,
            finalize=_visible,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.filters |= {
            "number": wording.number,
            "usual": wording.usual,
            "current_verdict": current_verdict,
            "local": partial(wording.local_time, zone=zone, pattern="%a %d %b %Y, %H:%M:%S %Z"),
            "clock": partial(wording.local_time, zone=zone, pattern="%d %b %H:%M:%S"),
        }
        self._templates.globals |= {
            "style": Markup(_style()),
            "policy": security_policy(),
            "meanings": MEANINGS,
            "undoings": UNDOINGS,
            "own_watch": OWN_WATCH,
            "charts": lambda incident, trace: charts(incident, trace, zone),
        }

    def render(self, template: str, **values: Any) -> str:
        return self._templates.get_template(template).render(values)

    def macros(self, template: str) -> Any:
        """A template's macros as functions, each of which gives a piece of HTML."""
        return self._templates.get_template(template).module
