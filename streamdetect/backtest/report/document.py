"""Fills in the report's template."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

from streamdetect.backtest.incidents import IncidentLog
from streamdetect.backtest.report.recorder import Recorder
from streamdetect.backtest.result import ScanResult, unscored, warnings
from streamdetect.config import Config, format_duration
from streamdetect.web import Renderer
from streamdetect.web.chart import local

MOST_LISTED = 200


def render(
    files: Sequence[str], config: Config, report: ScanResult, incidents: IncidentLog, recorder: Recorder
) -> bytes:
    zone = ZoneInfo(config.timezone)
    page = Renderer(config.timezone, __package__).render(
        "report.html",
        files=files,
        config=config,
        report=report,
        span=[local(moment, zone).isoformat() for moment in report.span or ()],
        zone=zone if config.time else None,
        extent=report.span or (0, report.events),
        overviews=recorder.overviews,
        listed=incidents.highest_of_each_watch(MOST_LISTED),
        traces=recorder.traces(),
        unscored=unscored,
        warnings=warnings,
        duration=format_duration,
    )
    return page.encode(errors="replace")  # a file's name need not be Unicode
