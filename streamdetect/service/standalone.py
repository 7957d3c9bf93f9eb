"""The page and the API for a monitor that has no live loop and saves nothing, as in the demo."""

import threading
import time

from streamdetect.config import Address
from streamdetect.monitor import Change, Monitor
from streamdetect.monitor.traces import Traces
from streamdetect.service.verdicts import apply_verdict
from streamdetect.sources import ALL
from streamdetect.web.access import Access
from streamdetect.web.incidents import Answer, IncidentService, ScoreQuery, ShardRequest, VerdictRequest, score, search
from streamdetect.web.routes import build_app


class StandalonePage:
    """Hold `lock` to touch the monitor, and give its changes to `note` before releasing it."""

    def __init__(self, monitor: Monitor, bound: Address) -> None:
        self.lock, self.was_visited = threading.Lock(), False
        self._monitor, self._traces = monitor, Traces(monitor)
        self.access = Access(monitor.config.web, bound)
        self.app = build_app(IncidentService(self, time.time), self.access, monitor.config)

    def note(self, changes: list[Change]) -> list[Change]:
        self._traces.note(changes)
        return changes

    def ask(self, request: ShardRequest) -> list[Answer]:
        with self.lock:
            self.was_visited = True
            if isinstance(request, ScoreQuery):
                return [score(ALL, self._monitor, request)]
            if not isinstance(request, VerdictRequest):
                return [search(ALL, self._monitor, self._traces, request)]
            self.note(apply_verdict(self._monitor, request))
            return [Answer(ALL, 1, [self._monitor.incident(request.incident)])]
