"""Watches for any file. Its fields are sorted into entities, numbers and categories, and the rest are left out."""

import re
from typing import NamedTuple

import numpy as np

from streamdetect.cli.proposal.draft import Draft, as_field
from streamdetect.cli.proposal.event_time import TIME_NAME, TimeColumn, find_time_columns
from streamdetect.cli.proposal.sample import MOSTLY, SampledField
from streamdetect.errors import InputError
from streamdetect.events.column import Numbers
from streamdetect.text import printable

MOST_CATEGORY_VALUES = 100
LONGEST_NAME = 60

# In order of preference: the party that acts, such as a card, comes before the one acted on, such as a merchant.
_ENTITY_NAMES = [
    rf"\b(?:{words})(?: ?(?:id|name|number|no|num|ip|addr|address|key))?$"
    for words in (
        "card|cc|customer|user|account|client|member|sender|payer",
        "host|server|instance|machine|device|sensor|pod|container|meter|src|source|source node|^sa",
        "merchant|terminal|shop|store|service|app|node|ip|dst|dest|destination|receiver|payee|^da",
    )
]
_ID_NAME = r"\b(?:id|uid|uuid|guid|key|hash|index|idx|row|seq|no|number|ref|unnamed(?: \d+)?)$|(?:node|event|trans)id$"
_CODE_NAME = (
    r"\b(?:code|status|type|mcc|zip|category|kind|version|proto|protocol|flags|vlan|asn|[sd]?tos)$"
    r"|\b(?:s|d|src|dst|dest|source|destination|local|remote)?port(?: number)?$"
    r"|\b(?:[sd]pt|(?:src|dst) pt|(?:orig|resp) p)$"
)
_WELL_KNOWN_PORTS = (22, 25, 53, 80, 123, 443, 445, 3389, 8080)
_ADDRESS = re.compile(r"(?:[0-9]{1,3}\.){3}[0-9]{1,3}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*")
_EVENT_ID_NAME = r"\b(?:id|uid|uuid|guid|ref)$|(?:event|trans|transaction)id$"
_CALENDAR_NAME = r"^(?:year|month|day|hour|minute|week|weekday|day of week)$"

MOST_APART = 6  # more numbers than this share one watch
MOST_TOGETHER = 100
MOST_CATEGORIES = 8
MOST_SHOWN = 3  # entities, besides the event's id
LEAST_BURST = "5"  # events; among thousands of quiet entities, smaller bursts happen by chance
WINDOWS = {"1m": 60, "5m": 300, "1h": 3600}

_UNREADABLE = {
    "times": "times that cannot be read without `time_format`",
    "numbers": "numbers that cannot be read, or are in unlike units",
}

_ONLY_UP = r"\b(?:amount|amt|spend|latency|errors?|failures?)\b"


class Roles(NamedTuple):
    entities: list[SampledField]  # the likeliest first
    numbers: list[SampledField]
    categories: list[SampledField]


def assign_roles(draft: Draft, fields: list[SampledField], has_time: bool) -> Roles:
    roles = Roles([], [], [])
    for each in fields:
        if reason := _reason_to_leave_out(each):
            draft.leave_out(each.name, reason)
        elif each.resembles and not (each.is_numeric or _names_something(each) or each.is_called(_CODE_NAME)):
            draft.leave_out(each.name, _UNREADABLE[each.resembles])
        elif _is_entity(each, has_time):
            roles.entities.append(each)
        elif each.is_numeric and not (each.is_whole and (each.is_called(_CODE_NAME) or _is_port(each, fields))):
            roles.numbers.append(each)
        elif len(each.counts) == 1 < each.filled:
            draft.leave_out(each.name, "constant")
        elif len(each.counts) <= min(MOST_CATEGORY_VALUES, each.filled / 2):
            roles.categories.append(each)
        else:
            draft.leave_out(each.name, "ids or free text")
    roles.entities.sort(key=_entity_rank)
    return roles


def _reason_to_leave_out(field: SampledField) -> str | None:
    if not field.counts:
        return "empty"
    if len(field.counts) == 1 and not field.is_numeric and field.filled > 1:
        return "constant"
    if field.is_called("^p?pid$"):
        return "ids or free text"
    if field.is_numeric:
        steps = np.diff(field.numbers)
        is_sorted = len(steps) > 1 and ((steps >= 0).all() or (steps <= 0).all())
        if field.is_called(_CALENDAR_NAME) or (is_sorted and field.is_called(TIME_NAME + "|^step$")):
            return "other measures of time"
        if is_sorted and (np.abs(steps) == 1).all():
            return "ids or free text"
    elif 2 * sum(count for text, count in field.counts.items() if _is_no_name(text)) > field.filled:
        return "ids or free text"
    return "ids or free text" if _names_something(field) and not _repeats(field) else None


def _is_no_name(text: str) -> bool:
    return len(text) > LONGEST_NAME or text[0] + text[-1] in ("[]", "{}")


def _is_port(field: SampledField, fields: list[SampledField]) -> bool:
    """Beside addresses, ports are known by a short name such as nfdump's `sp`, or by the usual services' numbers."""
    has_addresses = any(_ADDRESS.fullmatch(next(iter(each.counts), "")) and not each.resembles for each in fields)
    is_usual = np.isin(field.numbers, _WELL_KNOWN_PORTS).mean() >= 0.5 and field.numbers.max() < 2**16
    return has_addresses and (field.is_called("^(?:[sd]p|[sd]as|pr|in|out|[sd]mk|[sd]vln)$") or bool(is_usual))


def _repeats(field: SampledField) -> bool:
    return 1 < len(field.counts) <= 0.8 * field.filled


def _is_unique(field: SampledField) -> bool:
    return len(field.counts) > 0.8 * len(field.column) and max(map(len, field.counts)) <= LONGEST_NAME


def _entity_rank(field: SampledField) -> int:
    return next((rank for rank, pattern in enumerate(_ENTITY_NAMES) if field.is_called(pattern)), len(_ENTITY_NAMES))


def _names_something(field: SampledField) -> bool:
    is_named = field.is_called(_ID_NAME) or _entity_rank(field) < len(_ENTITY_NAMES)
    return is_named and (field.is_whole or not field.is_numeric)


def _is_entity(field: SampledField, has_time: bool) -> bool:
    is_few = len(field.counts) <= MOST_CATEGORY_VALUES
    if not _repeats(field) or (is_few and not has_time and not field.is_numeric and _entity_rank(field) > 1):
        return False
    return _names_something(field) or (not field.is_numeric and not is_few and len(field.counts) <= field.filled / 5)


class EntitySequences:
    """The sample as each entity's events, one after another."""

    def __init__(self, events: int, entity: SampledField | None, times: TimeColumn | None) -> None:
        codes = entity.column.codes if entity else np.zeros(events, np.uint64)
        self._order = np.lexsort((times.seconds if times else np.arange(events), codes))
        self._same = codes[self._order][1:] == codes[self._order][:-1]
        self.gaps = self.steps(times.seconds) if times else np.empty(0)

    def steps(self, values: Numbers) -> Numbers:
        """The changes from each event to the same entity's next."""
        steps = np.diff(values[self._order])[self._same]
        return steps[~np.isnan(steps)]

    @property
    def is_regular(self) -> bool:
        """Whether events come at a steady interval, as readings do."""
        usual = np.median(self.gaps) if len(self.gaps) else 0
        return bool(usual > 0 and np.mean(np.abs(self.gaps - usual) <= 0.1 * usual) >= 0.8)

    def is_counter(self, field: SampledField) -> bool:
        steps = self.steps(field.column.numbers)
        return bool(len(self.gaps) and len(steps) > 50 and np.mean(steps < 0) < 0.01 and np.mean(steps > 0) > 0.5)

    def is_fixed(self, field: SampledField) -> bool:
        """Whether each entity keeps to one value."""
        changes = self.steps(field.column.codes.astype(float)) != 0
        return bool(len(changes) and changes.mean() < 0.001)


def propose_general(draft: Draft, fields: list[SampledField], name: str) -> None:
    candidates = find_time_columns(fields)
    times = next((each for each in candidates[:1] if 2 * each.field.filled >= len(each.field.column)), None)
    if times:
        times.write(draft)
    else:
        draft.setting("budget", "1/10000", "the false incidents that you accept, per event")
        draft.notes.append("No field holds dates or epoch times, so events are taken in the file's order.")
    for other in candidates[bool(times) :]:
        draft.leave_out(other.field.name, "other measures of time")
    rest = [field for field in fields if all(field not in (each.field, *each.parts) for each in candidates)]
    roles = assign_roles(draft, rest, has_time=times is not None)
    if fields:
        _add_watches(draft, roles, times, len(fields[0].column))
    for field in fields:
        is_time = not times and field.is_called(TIME_NAME)
        is_other_time = times and field.name in draft.left_out.get("other measures of time", ())
        if (is_time or field.resembles) and not (is_other_time or _names_something(field)):
            draft.doubtful.add(field.name)
    ids = [field for field in rest if field.is_called(_EVENT_ID_NAME) and _is_unique(field)]
    draft.show([field.name for field in ids[:1] + roles.entities[:MOST_SHOWN]])
    if not draft.watches:
        reasons = "".join(f" Left out as {why}: {', '.join(names[:10])}." for why, names in draft.left_out.items())
        raise InputError(printable(f"Found nothing to watch in {name}.{reasons} Write a config that names the fields."))


def _add_watches(draft: Draft, roles: Roles, times: TimeColumn | None, events: int) -> None:
    entity = roles.entities[0] if roles.entities else None
    sequences = EntitySequences(events, entity, times)
    by = [entity.name] if entity else []
    groups = [field for field in roles.categories + roles.entities[1:] if entity and sequences.is_fixed(field)]
    groups.sort(key=lambda field: len(field.counts))
    peers = [field.name for field in groups if entity and len(field.counts) <= len(entity.counts) / 3][:2]
    categories = [field for field in roles.categories if field not in groups]
    others = [field for field in roles.entities[1:] if field not in groups]

    _watch_numbers(draft, roles.numbers[:MOST_TOGETHER], sequences, by, peers)
    if names := [field.name for field in categories[:MOST_CATEGORIES]]:
        if len(names) == 1:
            draft.watch(f"rare-{names[0]}", "a new or rare value", categories=names, by=by, method="rare")
        else:
            draft.watch("rare-values", "a new value, or a new combination", categories=names, method="compression")
    unwatched = roles.numbers[MOST_TOGETHER:] + categories[MOST_CATEGORIES:]
    unwatched += [field for field in groups if field.name not in peers]
    if times and _can_count(sequences, times):
        _watch_volume(draft, sequences, by, peers, others[:1])
        others = others[1:]
    for field in unwatched + others:
        draft.leave_out(field.name, "more than a first config needs")


def _watch_numbers(
    draft: Draft, numbers: list[SampledField], sequences: EntitySequences, by: list[str], peers: list[str]
) -> None:
    measures = [
        f"counter_rate({as_field(field.name)})" if sequences.is_counter(field) else as_field(field.name)
        for field in numbers
    ]
    has_order = bool(by or len(sequences.gaps))
    if len(numbers) > (MOST_APART if has_order else 1):
        draft.watch("numbers", "values that are odd, alone or together", fields=measures, by=by, method="ensemble")
        return
    against = f"that {by[0]}'s own past" if by else "its own past"
    is_series = sequences.is_regular or not by
    for field, measure in zip(numbers, measures, strict=True):
        draft.watch(
            field.name,
            f"each value, against {against}" + (" and rhythm" if is_series and len(sequences.gaps) else ""),
            fields=[measure],
            by=by,
            peers=peers,
            direction="up" if field.is_called(_ONLY_UP) else "",
            method="series" if is_series else "baseline",
        )


def _can_count(sequences: EntitySequences, times: TimeColumn) -> bool:
    """Counting is useless for regular readings, whose count is constant, and for dates with no time of day."""
    at_midnight = np.mean(times.seconds % 86400 == 0)
    return bool(len(sequences.gaps) and not sequences.is_regular and at_midnight < MOSTLY)


def _watch_volume(
    draft: Draft, sequences: EntitySequences, by: list[str], peers: list[str], others: list[SampledField]
) -> None:
    usual = np.median(sequences.gaps)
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
