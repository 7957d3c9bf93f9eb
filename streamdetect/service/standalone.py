"""The pages and the API for a monitor that has no live loop and saves nothing, as in the demo."""

import threading
import time

from streamdetect.config import Address
from streamdetect.monitor import Change, Monitor
from streamdetect.monitor.traces import Traces
from streamdetect.service.verdicts import carry_out, command_for, ends_of_mutes, execute
from streamdetect.service.view import ShardView
from streamdetect.sources import ALL
from streamdetect.web.access import Access
from streamdetect.web.incidents import IncidentService
from streamdetect.web.messages import Answer, MuteRequest, Query, ShardRequest, VerdictRequest
from streamdetect.web.routes import build_app


class StandalonePage:
    """Hold `lock` to touch the monitor, and give its changes to `note` before releasing it."""

    def __init__(self, monitor: Monitor, bound: Address) -> None:
        self.lock, self.was_visited = threading.Lock(), False
        self._monitor, self._traces = monitor, Traces(monitor)
        self._view = ShardView(ALL, monitor, self._traces, time.time)
        self.access = Access(monitor.config.web, bound)
        self.app = build_app(IncidentService(self, time.time), self.access, monitor.config)

    def note(self, changes: list[Change]) -> list[Change]:
        self._traces.note(changes)
        self._view.count_volume()
        for end in ends_of_mutes(self._monitor, time.time()):
            execute(self._monitor, end)
        return changes

    def ask(self, request: ShardRequest) -> list[Answer]:
        with self.lock:
            self.was_visited = True
            self.note([])
            if not isinstance(request, Query):
                return [carry_out(ALL, self._monitor, request, self._apply)]
            finish = self._view.read(request)
        return [finish()]

    def _apply(self, request: VerdictRequest | MuteRequest) -> None:
        if command := command_for(self._monitor, request):
            self.note(execute(self._monitor, command))
