"""All watches' incidents as users see them, in their groups and storms: how they are found and given a verdict."""

import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from streamdetect.arrays import Array
from streamdetect.config import Config
from streamdetect.errors import UnknownIncidentError, VerdictError
from streamdetect.monitor.clock import Clock
from streamdetect.monitor.incidents.archive import IncidentRecord
from streamdetect.monitor.incidents.grouping import Grouping
from streamdetect.monitor.incidents.headline import Headline
from streamdetect.monitor.incidents.incident import Change, Incident, Verdict, current_verdict
from streamdetect.monitor.incidents.tracker import Report
from streamdetect.monitor.watch import Watch


class IncidentStore:
    def __init__(self, config: Config, shard: str, watches: Mapping[str, Watch], clock: Clock) -> None:
        self._watches, self._clock = watches, clock
        self._trackers = [watch.incidents.tracker for watch in watches.values()]
        archives = {name: watch.incidents.tracker.archive for name, watch in watches.items()}
        self.grouping = Grouping(config, shard, archives)

    def group(self, reports: Iterable[Report], watermark: Array | None = None) -> list[Change]:
        """Without each step's watermark, the reports are of one step at the present one."""
        return self.grouping.apply(reports, np.array([self._clock.watermark]) if watermark is None else watermark)

    def firing(self) -> list[IncidentRecord]:
        return self.grouping.firing([record for tracker in self._trackers for record in tracker.firing_records()])

    def resolved(self, containing: str = "") -> list[IncidentRecord]:
        """Those still kept, each watch's latest first."""
        return [record for tracker in self._trackers for record in tracker.archive.latest(containing)]

    def headlines(self) -> list[Headline]:
        found = self.grouping.headlines([each for tracker in self._trackers for each in tracker.firing_headlines()])
        for tracker in self._trackers:
            found += tracker.archive.headlines.values()
        return found

    def look_up(self, incidents: Collection[str], most_members: float = math.inf) -> list[IncidentRecord]:
        """Those of them that are still kept. A group with more members is given as they last reported."""
        grouped = self.grouping.with_members(filter(self.grouping.involves, incidents), most_members)
        firing = [tracker.find(each) for tracker in self._trackers for each in grouped if each in tracker.firing_ids()]
        found = {each.incident.id: each for each in self.grouping.firing(list(filter(None, firing)), grouped)}
        records = (
            found.get(each) or next(filter(None, (tracker.find(each) for tracker in self._trackers)), None)
            for each in incidents
        )
        return list(filter(None, records))

    def find(self, incident: str) -> IncidentRecord:
        for record in self.look_up([incident]):
            return record
        raise UnknownIncidentError(f"there is no incident {incident!r}, or it is too old to be kept.")

    def give_verdict(self, incident: str, verdict: Verdict) -> list[Change]:
        page, kind = self.find(incident), verdict.kind
        members, previous = self._members(page.incident, kind), current_verdict(page.incident)
        watched = [each for each in [*members, page] if each.incident.watch in self._watches]
        if kind == "undone" and previous is None:
            raise VerdictError(f"incident {incident} has no verdict to undo.")
        if (kind, previous) == ("undone", "adopted") and not any(
            self._watches[each.incident.watch].feedback.can_undo(each) for each in watched
        ):
            raise VerdictError(f"incident {incident} was adopted too long ago to undo.")
        reports = []
        for records, said in ((members, replace(verdict, through=incident)), ([page], verdict)):
            for record in records:
                self.grouping.add_verdict(record.incident.id, said)
            for name, watch in self._watches.items():
                if own := [each for each in records if each.incident.watch == name]:
                    reports += watch.give_verdict(own, said)
        return self.group(reports) + self.grouping.announce(each.incident.id for each in [*members, page])

    def interrupt(self) -> None:
        for tracker in self._trackers:
            tracker.resolve_all("interrupted")
        self.group(report for tracker in self._trackers for report in tracker.take_reports())

    def _members(self, page: Incident, kind: str) -> list[IncidentRecord]:
        """The members that a verdict on this page is also on: all but those that a person has judged themselves."""
        if not page.members:
            return []
        records = self.resolved(page.id)[::-1] + self.firing()

        def follows(member: Incident) -> bool:
            if (said := current_verdict(member)) == "adopted":
                return kind != "undone" or current_verdict(page) == "adopted"
            return member.verdicts[-1].through in (page.id, page.storm or page.id) if said else kind != "undone"

        members = [each for each in records if each.incident.parent == page.id and follows(each.incident)]
        leaders = {each.incident.id for each in members}
        return [each for each in records if each.incident.group in leaders and follows(each.incident)] + members
