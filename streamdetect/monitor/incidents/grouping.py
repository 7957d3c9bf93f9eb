"""Which incidents are one page, and when that page is announced.

An incident that opens joins a group with the same key, or else leads its own. Pages that open in quick succession in
one watch join a storm, so a group's leader can itself be a member.

Watches take a batch one after another. So they know nothing of groups: their reports are put in the order of the
stream and grouped afterwards, which gives the same pages however the stream is cut into batches.
"""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from typing import get_args

import msgspec
from msgspec.structs import replace

from streamdetect.arrays import Array
from streamdetect.config import Config
from streamdetect.config.destinations import Severity
from streamdetect.monitor.incidents.archive import EVERYONE, IncidentArchive, IncidentRecord
from streamdetect.monitor.incidents.group import Group
from streamdetect.monitor.incidents.headline import Headline
from streamdetect.monitor.incidents.incident import Change, Incident, Verdict, current_verdict, incident_id
from streamdetect.monitor.incidents.tracker import CLEARLY_WORSE, DRIFT, Opening, Report, ReportKind
from streamdetect.stateful import State, Stateful, stored

_LONGEST = 8  # times `within`: for how long after it began a group takes new members
_MOST_PER_KEY = 8  # groups that can be joined
_MUCH_LARGER = 10  # a page with this many times as many members as last announced is announced at once
# Other news is held back, for twice as long each time. A storm, which may grow for days, gets to the longer limit.
_FIRST_WAIT, _GROUP_WAIT, _STORM_WAIT = 60.0, 900.0, 3600.0
_STORM_SPAN = 300.0
_SEVERITIES = get_args(Severity)  # the most severe first


class _RecentPage(msgspec.Struct):
    id: str
    time: float
    traits: list[str]
    in_storm: bool = False


class Grouping(Stateful):
    """It holds at most one group, one parent and one candidate for each incident that is firing."""

    groups: dict[str, Group] = stored("groups")  # those firing, by their leader's id
    parents: dict[str, str] = stored("parents")  # the group of each firing member that does not lead it
    joinable: dict[str, list[str]] = stored("joinable")  # groups by key, the latest last
    recent: dict[str, list[_RecentPage]] = stored("recent")  # by watch, the last `storm` pages that opened
    candidates: dict[str, Incident] = stored("candidates")  # those of them that fire and are in no storm, by id
    growing: dict[str, str] = stored("growing")  # by watch, the storm that new pages join

    def __init__(self, config: Config, shard: str, archives: Mapping[str, IncidentArchive]) -> None:
        """Resolved incidents go into `archives`, by watch, since only here is it known what they are members of."""
        self._config, self._shard, self._archives = config, shard, archives
        self.groups, self.parents, self.joinable, self.recent, self.candidates, self.growing = {}, {}, {}, {}, {}, {}
        self._due: list[tuple[float, str]] = []  # a heap, in which an entry may be out of date
        self._changes: list[Change] = []
        self._now = 0.0
        entities = [frozenset(watch.by) for watch in config.watches.values()]
        self._shared_entities = {by for by in entities if by and entities.count(by) > 1}
        # Of incidents that open at one step, the one that can page for the others must come first.
        self._ranks = {
            name: (_SEVERITIES.index(watch.severity), -len(self._audience(name, watch.severity)), number)
            for number, (name, watch) in enumerate(config.watches.items())
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self._due = sorted((group.due, group.id) for group in self.groups.values() if group.due is not None)

    def apply(self, reports: Iterable[Report], watermark: Array) -> list[Change]:
        """The changes that follow from every watch's reports on the steps that have these watermarks."""
        for report in sorted(reports, key=self._order):
            self._reach(watermark.item(report.step))
            incident = report.record.incident
            is_new = report.opening or not incident.anomalies  # a notice has none, and is resolved from the start
            if is_new and incident.entity == DRIFT.entity and (storm := self._latest_storm(incident.watch)):
                self._join(storm, report.record, [])  # the storm was the drift's first sign
            elif report.opening:
                self._open(report.record, report.opening)
            elif group := self.groups.get(incident.id):
                group.leader = report.record
                self._hear(group, report.kind, incident)
            else:
                self._pass_on(report.kind, report.record)
        self._reach(watermark.item(-1))
        changes, self._changes = self._changes, []
        return changes

    def _order(self, report: Report) -> tuple[int, tuple[int, ...]]:
        return report.step, self._ranks.get(report.record.incident.watch, ())

    def firing(self, records: list[IncidentRecord], only: Collection[str] | None = None) -> list[IncidentRecord]:
        """From the watches' firing incidents as they are now, which may be ahead of their reports, those users see.

        With `only`, no other groups are added.
        """
        groups = {
            name: copy(self.groups[name]) for name in (self.groups if only is None else only) if name in self.groups
        }
        seen = {record.incident.id: record for record in records}
        for name, record in seen.items():
            if group := groups.get(name):
                group.leader = record
            if group := group or groups.get(self.parents.get(name, "")):
                group.follow(record.incident)
        for group in sorted(groups.values(), key=lambda each: not each.key):  # a storm after the pages in it
            seen[group.id] = group.page()
            if storm := groups.get(self.parents.get(group.id, "")):
                storm.follow(seen[group.id].incident)
        return list(map(self._with_parents, seen.values()))

    def headlines(self, firing: list[Headline]) -> list[Headline]:
        """As `firing`, for headlines, which it alters. Scoring waits for this, so it builds no incident."""
        seen = {each.id: each for each in firing}
        for name, group in self.groups.items():
            if not group.is_alone:
                page = seen[name] = seen.get(name) or Headline.of(group.leader.incident)
                page.ended, page.score, page.is_storm = math.inf, max(page.score, group.score), not group.key
                page.watches = tuple(group.watches)
        above = {parent: self._above(parent) for parent in set(self.parents.values())}
        for name, parent in self.parents.items():
            if member := seen.get(name):
                member.group, member.storm = above[parent]
        return list(seen.values())

    def with_members(self, incidents: Iterable[str], most: float = math.inf) -> list[str]:
        """These, and the firing members of those that have at most so many, and their members in turn."""
        found = list(incidents)
        pages = {each for each in found if each in self.groups and self.groups[each].firing <= most}
        members = [member for member, parent in self.parents.items() if parent in pages] if pages else []
        return found + (self.with_members(members, most) if members else [])

    def involves(self, incident: str) -> bool:
        return incident in self.groups or incident in self.parents

    def forget_recent(self, watch: str) -> None:
        """The watch was edited or removed, so its pages so far start no storm."""
        for page in self.recent.pop(watch, ()):
            self.candidates.pop(page.id, None)

    def recall(self, firing: Iterable[Incident]) -> None:
        """After a restore, take as candidates the recent pages of which the state has only the id."""
        wanted = {page.id for pages in self.recent.values() for page in pages if not page.in_storm}
        if wanted - self.candidates.keys() - self.groups.keys():
            self.candidates = {each.id: each for each in firing if each.id in wanted} | self.candidates

    def add_verdict(self, incident: str, verdict: Verdict) -> None:
        """For a leader that no watch has as firing: a storm's, or one that ended before the rest of its group."""
        if (group := self.groups.get(incident)) and (not group.key or group.leader.incident.status == "resolved"):
            group.add_verdict(verdict)

    def announce(self, incidents: Iterable[str]) -> list[Change]:
        """Say how those of them stand that page for others and still fire."""
        for group in filter(None, map(self.groups.get, incidents)):
            if not group.is_alone:
                self._announce(group, "updated")
        changes, self._changes = self._changes, []
        return changes

    # Which group an incident joins.

    def _open(self, record: IncidentRecord, opening: Opening) -> None:
        incident = record.incident
        traits = [f"{field} {value}" for field, value in opening.names.items()] + _direction(incident)
        if key := self._key(record, opening):
            groups = (self.groups[each] for each in reversed(self.joinable.get(key, ())))
            if group := next((each for each in groups if self._admits(each, incident, opening)), None):
                group.joined = max(group.joined, opening.time)
                self._join(group, record, traits)
                return
            group = self.groups[incident.id] = Group(record, key, opening.time, opening.time)
            group.join(incident, traits)
            group.announced_score = incident.score
            self.joinable[key] = [*self.joinable.get(key, ()), incident.id][-_MOST_PER_KEY:]
        if not (opening.may_storm and self._join_storm(record, opening, traits)):
            self._pass_on("opened", record)

    def _key(self, record: IncidentRecord, opening: Opening) -> str:
        """Its values of the `by` fields of `group`, or else its entity. Empty if nothing could share a page with it."""
        settings, names = self._config.group, record.incident.entity
        if settings is None:
            return ""
        if settings.by is not None and all(field in opening.names for field in settings.by):
            return incident_id("by", {field: opening.names[field] for field in settings.by})
        is_shared = frozenset(names) in self._shared_entities or (record.key == EVERYONE and len(self._ranks) > 1)
        return incident_id(sorted(names.items())) if names and is_shared else ""

    def _admits(self, group: Group, incident: Incident, opening: Opening) -> bool:
        settings, leader = self._config.group, group.leader.incident
        assert settings
        within = settings.within or max(900.0 if self._config.time else 100.0, opening.pace)
        age = opening.time - group.began
        return (
            abs(opening.time - group.joined) <= within
            # A steady trickle of incidents must not keep one page open for ever, nor let it hide something worse.
            and (age <= within or (age <= _LONGEST * within and incident.score < CLEARLY_WORSE * group.score))
            # A member is not paged, so the leader must reach everyone whom it would have, and as urgently.
            and _SEVERITIES.index(leader.severity) <= _SEVERITIES.index(incident.severity)
            and self._audience(leader.watch, leader.severity) >= self._audience(incident.watch, incident.severity)
            and current_verdict(leader) != "normal"
            # Two rings or patches of one entity are two problems.
            and (settings.by is not None or list(group.watches) != [incident.watch])
        )

    def _audience(self, watch: str, severity: str) -> set[int]:
        return {number for number, each in enumerate(self._config.destinations) if each.matches(watch, severity)}

    def _join_storm(self, record: IncidentRecord, opening: Opening, traits: list[str]) -> bool:
        """A storm starts when `storm` pages open within a short span, and grows while a quarter as many do.

        While the whole population drifts, its pages are a storm however slowly they come.
        """
        incident, size = record.incident, self._config.watches[record.incident.watch].storm
        if size is None:
            return False
        recent = self.recent.setdefault(incident.watch, [])
        recent.append(_RecentPage(incident.id, opening.time, traits))
        while len(recent) > size:
            self.candidates.pop(recent.pop(0).id, None)

        def have_opened(count: int) -> bool:
            return len(recent) >= count and opening.time - recent[-count].time <= max(_STORM_SPAN, opening.pace)

        storm = self.groups.get(self.growing.pop(incident.watch, ""))
        if not have_opened(max(2, size // 4)) or not storm or current_verdict(storm.leader.incident) == "normal":
            storm = self._latest_storm(incident.watch) if opening.drifting else None
        if storm:
            recent[-1].in_storm = True
            self._join(storm, record, traits)
        elif opening.drifting or (have_opened(size) and not any(each.in_storm for each in recent)):
            storm = self._start_storm(record, opening.time, recent)
        else:
            self.candidates[incident.id] = incident
            return False
        self.growing[incident.watch] = storm.id
        return True

    def _start_storm(self, record: IncidentRecord, time: float, pages: list[_RecentPage]) -> Group:
        """With these pages as its members, if they still fire. The last is `record`, which is only now opening."""
        newest = self.candidates[record.incident.id] = record.incident
        name = incident_id(newest.monitor, newest.watch, {"storm": self._shard}, time, record.key)
        leader = replace(newest, id=name, entity={}, score=-1.0, evidence=replace(newest.evidence, examples=[]))
        storm = self.groups[name] = Group(IncidentRecord(leader, EVERYONE, []), "", time, time)
        for page in pages:
            page.in_storm = True
            if member := self.candidates.pop(page.id, None):
                self.parents[member.id] = name
                storm.join(member, page.traits)
                self._changes.append(Change("opened" if member is newest else "updated", replace(member, storm=name)))
        self._announce(storm, "opened")
        return storm

    def _latest_storm(self, watch: str) -> Group | None:
        storms = (each for each in reversed(self.groups.values()) if not each.key and watch in each.watches)
        return next((each for each in storms if current_verdict(each.leader.incident) != "normal"), None)

    def _join(self, group: Group, record: IncidentRecord, traits: list[str]) -> None:
        self.parents[record.incident.id] = group.id
        group.join(record.incident, traits)
        self._pass_on("opened" if record.incident.status == "firing" else "resolved", record)

    # From a member to its page.

    def _pass_on(self, kind: ReportKind, record: IncidentRecord) -> None:
        """Publish what has happened to an incident, and tell the group that it is a member of."""
        record = self._with_parents(record)
        incident = record.incident
        parent = self.groups.get(self.parents.get(incident.id, ""))
        if kind != "progressed":
            self._changes.append(Change(kind, incident))
        if kind == "resolved":
            self.parents.pop(incident.id, None)
            self.candidates.pop(incident.id, None)
            if incident.watch in self._archives:
                self._archives[incident.watch].put(record)
        elif incident.id in self.candidates:
            self.candidates[incident.id] = incident
        if parent:
            self._hear(parent, kind, incident)

    def _hear(self, group: Group, kind: ReportKind, member: Incident) -> None:
        group.follow(member)
        if kind == "resolved":
            group.leave(member)
        if member.resolution and not group.firing:
            self._remove(group)
            self._pass_on("resolved", group.last_page(member.resolution))
        elif group.is_alone:
            group.announced_score = member.score if kind == "updated" else group.announced_score
            self._pass_on(kind, group.leader)
        elif (
            group.count >= _MUCH_LARGER * group.announced_count
            or group.score >= CLEARLY_WORSE * group.announced_score > 0
        ):
            self._announce(group, "updated")
        else:
            if group.due is None and (group.count > group.announced_count or group.score > group.announced_score):
                group.wait = min(max(2 * group.wait, _FIRST_WAIT), _GROUP_WAIT if group.key else _STORM_WAIT)
                group.due = self._now + group.wait
                heapq.heappush(self._due, (group.due, group.id))
            if group.id in self.parents or group.id in self.candidates:
                self._pass_on("progressed", group.page())

    def _reach(self, watermark: float) -> None:
        self._now = watermark
        while self._due and self._due[0][0] < watermark:
            due, leader = heapq.heappop(self._due)
            if (group := self.groups.get(leader)) and group.due == due:
                self._now = due  # a storm that hears of this waits from then, and not from where a batch ended
                self._announce(group, "updated")
                self._now = watermark

    def _announce(self, group: Group, kind: ReportKind) -> None:
        group.announced_count, group.announced_score, group.due = group.count, group.score, None
        self._pass_on(kind, group.page())

    def _remove(self, group: Group) -> None:
        del self.groups[group.id]
        if others := [each for each in self.joinable.pop(group.key, ()) if each != group.id]:
            self.joinable[group.key] = others

    def _with_parents(self, record: IncidentRecord) -> IncidentRecord:
        if not (parent := self.parents.get(record.incident.id)):
            return record
        group, storm = self._above(parent)
        return replace(record, incident=replace(record.incident, group=group, storm=storm))

    def _above(self, parent: str) -> tuple[str | None, str | None]:
        """The group and the storm of this one's members."""
        return (parent, self.parents.get(parent)) if self.groups[parent].key else (None, parent)


def _direction(incident: Incident) -> list[str]:
    """Which way its main field went, as a trait that a group's members may share."""
    for field in incident.evidence.fields[:1]:
        if field.expected is not None and isinstance(field.observed, float):
            return [f"{field.field} too {'high' if field.observed > field.expected else 'low'}"]
    return []
