"""What a report needs of a replay, in bounded memory: each watch's overview, and its highest incidents' traces."""

from collections.abc import Iterable

from streamdetect.backtest.report.overview import Overview
from streamdetect.monitor import Change, Incident, Monitor, moment
from streamdetect.monitor.traces import Trace, Traces

MOST_TRACED, LEAST_TRACED_PER_WATCH = 40, 3


class Recorder:
    def __init__(self, monitor: Monitor) -> None:
        self._traces = Traces(monitor)
        self.overviews = {name: Overview(watch) for name, watch in monitor.watches.items()}
        self._room = max(LEAST_TRACED_PER_WATCH, MOST_TRACED // len(monitor.watches))
        self._highest: dict[str, list[tuple[Incident, Trace | None]]] = {name: [] for name in monitor.watches}
        self._followed: set[str] = set()

    def note(self, changes: list[Change]) -> None:
        """Tracing is slow, so an incident is followed only once it could be among the highest."""
        latest = {change.incident.id: change for change in changes}
        room = dict.fromkeys(self._highest, self._room)
        for change in sorted(latest.values(), key=lambda change: _order(change.incident)):
            if room[change.incident.watch] and self._could_be_kept(change.incident):
                room[change.incident.watch] -= 1
                self._followed.add(change.incident.id)
        self._traces.note(change for change in latest.values() if change.incident.id in self._followed)
        self.keep(change.incident for change in latest.values() if change.kind == "resolved")

    def keep(self, incidents: Iterable[Incident]) -> None:
        """Take incidents in their final state."""
        for incident in incidents:
            opened = moment(incident.opened, incident.position)
            self.overviews[incident.watch].shade(opened, moment(incident.ended, opened))
            self._followed.discard(incident.id)
            if self._could_be_kept(incident):
                highest = self._highest[incident.watch]
                highest.append((incident, self._traces.of(incident)))
                highest.sort(key=lambda pair: _order(pair[0]))
                del highest[self._room :]

    def traces(self) -> dict[str, Trace | None]:
        return {incident.id: trace for highest in self._highest.values() for incident, trace in highest}

    def _could_be_kept(self, incident: Incident) -> bool:
        highest = self._highest[incident.watch]
        return not incident.storm and (len(highest) < self._room or _order(incident) < _order(highest[-1][0]))


def _order(incident: Incident) -> tuple[float, int, str]:
    return -incident.score, incident.position, incident.id
