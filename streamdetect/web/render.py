"""Fills in the templates."""

import base64
import hashlib
from functools import cache, partial
from importlib.resources import files
from typing import Any
from zoneinfo import ZoneInfo

import jinja2
import msgspec
from markupsafe import Markup, escape

from streamdetect.config import OWN_WATCH
from streamdetect.config.measures import AGGREGATES
from streamdetect.config.quantities import elapsed
from streamdetect.monitor import MEANINGS, UNDOINGS, Point, current_verdict, moment
from streamdetect.text import counted, printable, readable, shortened
from streamdetect.web import diagrams, wording
from streamdetect.web.chart import entity_charts, incident_charts

_STYLES = ("uplot/uPlot.min.css", "style.css", "charts.css", "report.css")
_SCRIPTS = ("uplot/uPlot.iife.min.js", "charts.js", "report.js")
_LONG, _SHORT = "%a %d %b %Y, %H:%M:%S %Z", "%d %b %H:%M:%S"


@cache
def _text(*names: str) -> Markup:
    return Markup("".join(files(__package__).joinpath(name).read_text("utf-8") for name in names))


def _hashed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


@cache
def security_policy() -> str:
    """Allows the package's own styles and scripts, by their hashes, and nothing else: no request."""
    scripts = " ".join(_hashed(_text(name)) for name in _SCRIPTS)
    return (
        f"default-src 'none'; style-src {_hashed(_text(*_STYLES))}; script-src {scripts}; img-src data:; "
        "form-action 'self'; base-uri 'none'"
    )


def _json(value: object) -> Markup:
    """For an attribute in single quotes."""
    return Markup(str(escape(msgspec.json.encode(value).decode())).replace("&#34;", '"'))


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

        def when(point: Point, short: bool = False) -> str:
            return wording.when(point, zone, _SHORT if short else _LONG)

        self._templates.tests["aggregate"] = lambda field: field.partition("(")[0] in AGGREGATES and "(" in field
        self._templates.filters |= {
            "number": wording.number,
            "counted": counted,
            "elapsed": elapsed,
            "lag": wording.lag,
            "roughly": lambda number: readable(number, min(number, 10)),
            "shortened": shortened,
            "observed_and_usual": wording.observed_and_usual,
            "current_verdict": current_verdict,
            "json": _json,
            "local": partial(wording.local_time, zone=zone, pattern=_LONG),
            "clock": partial(wording.local_time, zone=zone, pattern=_SHORT),
            "when": when,
            "peak_time": lambda incident: when(wording.peak_of(incident)),
            "sentence": lambda text: text[:1].upper() + text[1:],
            "moment_in": lambda time, timed, short=True: when(wording.point_at(time, timed=timed), short),
        }
        self._templates.globals |= {
            "style": _text(*_STYLES),
            "script_texts": list(map(_text, _SCRIPTS)),
            "policy": security_policy(),
            "meanings": MEANINGS,
            "undoings": UNDOINGS,
            "own_watch": OWN_WATCH,
            "timezone": timezone,
            "moment": moment,
            "diagrams": diagrams,
            "incident_charts": partial(incident_charts, zone=timezone),
            "entity_charts": entity_charts,
        }

    def render(self, template: str, **values: Any) -> str:
        return self._templates.get_template(template).render(values)

    def macros(self, template: str) -> Any:
        """A template's macros as functions, each of which gives a piece of HTML."""
        return self._templates.get_template(template).module
