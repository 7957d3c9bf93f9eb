"""Watches for any file, from the roles of its fields."""

import numpy as np

from streamdetect.cli.proposal.clock import Clock, find_clocks
from streamdetect.cli.proposal.draft import Draft, Setting, as_field
from streamdetect.cli.proposal.field import NEARLY_ALL, Field
from streamdetect.cli.proposal.roles import Roles, assign_roles
from streamdetect.errors import InputError
from streamdetect.events.column import Numbers
from streamdetect.text import printable

MOST_APART = 6  # more numbers than this share one watch
MOST_TOGETHER = 100
MOST_CATEGORIES = 8
LEAST_BURST = "5"  # among thousands of quiet entities, a few events fall together by chance
WINDOWS = {"1m": 60, "5m": 300, "1h": 3600}

_ONLY_UP = r"\b(?:amount|amt|spend|latency|errors?|failures?)\b"


class Histories:
    """The sample as each entity's events, one after another."""

    def __init__(self, events: int, entity: Field | None, clock: Clock | None) -> None:
        codes = entity.column.codes if entity else np.zeros(events, np.uint64)
        self._order = np.lexsort((clock.seconds if clock else np.arange(events), codes))
        self._same = codes[self._order][1:] == codes[self._order][:-1]
        self.gaps = self.steps(clock.seconds) if clock else np.empty(0)

    def steps(self, values: Numbers) -> Numbers:
        """The changes from each event to the same entity's next."""
        steps = np.diff(values[self._order])[self._same]
        return steps[~np.isnan(steps)]

    @property
    def is_regular(self) -> bool:
        """Whether events come at a steady interval, as readings do."""
        usual = np.median(self.gaps) if len(self.gaps) else 0
        return bool(usual > 0 and np.mean(np.abs(self.gaps - usual) <= 0.1 * usual) >= 0.8)

    def is_counter(self, field: Field) -> bool:
        steps = self.steps(field.column.numbers)
        return bool(len(self.gaps) and len(steps) > 50 and np.mean(steps < 0) < 0.01 and np.mean(steps > 0) > 0.5)

    def is_fixed(self, field: Field) -> bool:
        """Whether each entity keeps to one value."""
        changes = self.steps(field.column.codes.astype(float)) != 0
        return bool(len(changes) and changes.mean() < 0.001)


def propose_general(draft: Draft, fields: list[Field], name: str) -> None:
    clocks = find_clocks(fields)
    clock = clocks[0] if clocks and clocks[0].field.filled >= 0.5 * len(clocks[0].field.column) else None
    if clock:
        clock.write(draft)
    else:
        draft.settings.append(Setting("budget", "1/10000", "the false incidents that you accept, per event"))
        draft.notes.append("No field holds dates or epoch times, so events are taken in the file's order.")
    for other in clocks[bool(clock) :]:
        draft.leave_out(other.field.name, "other measures of time")
    rest = [field for field in fields if all(field not in (each.field, *each.parts) for each in clocks)]
    roles = assign_roles(draft, rest, has_time=clock is not None)
    if fields:
        _add_watches(draft, roles, clock, len(fields[0].column))
    if not draft.watches:
        reasons = "".join(f" Left out as {why}: {', '.join(names[:10])}." for why, names in draft.left_out.items())
        raise InputError(printable(f"Found nothing to watch in {name}.{reasons} Write a config that names the fields."))


def _add_watches(draft: Draft, roles: Roles, clock: Clock | None, events: int) -> None:
    entity = roles.entities[0] if roles.entities else None
    histories = Histories(events, entity, clock)
    by = [entity.name] if entity else []
    groups = [field for field in roles.categories + roles.entities[1:] if entity and histories.is_fixed(field)]
    groups.sort(key=lambda field: len(field.counts))
    peers = [field.name for field in groups if entity and len(field.counts) <= len(entity.counts) / 3][:2]
    categories = [field for field in roles.categories if field not in groups]
    others = [field for field in roles.entities[1:] if field not in groups]

    _watch_numbers(draft, roles.numbers[:MOST_TOGETHER], histories, by, peers)
    if names := [field.name for field in categories[:MOST_CATEGORIES]]:
        if len(names) == 1:
            draft.watch(f"rare-{names[0]}", "a new or rare value", categories=names, by=by, method="rare")
        else:
            draft.watch("rare-values", "a new value, or a new combination", categories=names, method="compression")
    unwatched = roles.numbers[MOST_TOGETHER:] + categories[MOST_CATEGORIES:]
    unwatched += [field for field in groups if field.name not in peers]
    if clock and _can_count(histories, clock):
        _watch_volume(draft, histories, by, peers, others[:1])
        others = others[1:]
    for field in unwatched + others:
        draft.leave_out(field.name, "more than a first config needs")


def _watch_numbers(draft: Draft, numbers: list[Field], histories: Histories, by: list[str], peers: list[str]) -> None:
    measures = [
        f"counter_rate({as_field(field.name)})" if histories.is_counter(field) else as_field(field.name)
        for field in numbers
    ]
    has_order = bool(by or len(histories.gaps))
    if len(numbers) > (MOST_APART if has_order else 1):
        draft.watch("numbers", "values that are odd, alone or together", fields=measures, by=by, method="ensemble")
        return
    against = f"that {by[0]}'s own past" if by else "its own past"
    is_series = histories.is_regular or (len(histories.gaps) > 0 and not by)
    for field, measure in zip(numbers, measures, strict=True):
        draft.watch(
            field.name,
            f"each value, against {against}" + (" and rhythm" if is_series else ""),
            fields=[measure],
            by=by,
            peers=peers,
            direction="up" if field.is_called(_ONLY_UP) else "",
            method="series" if is_series else "baseline",
        )


def _can_count(histories: Histories, clock: Clock) -> bool:
    """Readings are as many in every window, and dates with no time of day all fall in one."""
    at_midnight = np.mean(clock.seconds % 86400 == 0)
    return bool(len(histories.gaps) and not histories.is_regular and at_midnight < NEARLY_ALL)


def _watch_volume(draft: Draft, histories: Histories, by: list[str], peers: list[str], others: list[Field]) -> None:
    usual = np.median(histories.gaps)
    window = next((name for name, seconds in WINDOWS.items() if seconds >= 10 * usual), "1h")
    if not by:
        draft.watch("volume", "a surge or a drop in events", window=window, fields=["count()"], method="series")
        return
    draft.watch(
        "burst",
        f"many events from one {by[0]}",
        window=window,
        fields=["count()"],
        by=by,
        peers=peers,
        direction="up",
        min_change=LEAST_BURST,
        method="series",
    )
    for other in others:
        draft.watch(
            f"crowd-at-{other.name}",
            f"many different {by[0]} values at one {other.name}",
            window=window,
            fields=[f"distinct({as_field(by[0])})"],
            by=[other.name],
            direction="up",
            min_change=LEAST_BURST,
            method="series",
        )
