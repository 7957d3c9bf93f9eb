"""Sorting fields into entities, numbers and categories, and leaving out the rest."""

from dataclasses import dataclass, field

import numpy as np

from streamdetect.cli.proposal.clock import TIME_NAME
from streamdetect.cli.proposal.draft import Draft
from streamdetect.cli.proposal.field import Field

MOST_CATEGORY_VALUES = 100
LONGEST_NAME = 60

# Those who act come before those who are acted on.
_ENTITY_NAMES = [
    rf"\b(?:{words})(?: ?(?:id|name|number|no|num|ip|addr|address|key))?$"
    for words in (
        "card|cc|customer|user|account|client|member|sender|payer",
        "host|server|instance|machine|device|sensor|pod|container|meter|src|source|source node",
        "merchant|terminal|shop|store|service|app|node|ip|dst|dest|destination|receiver|payee",
    )
]
_ID_NAME = r"\b(?:id|uid|uuid|guid|key|hash|index|idx|row|seq|no|number|ref|unnamed(?: \d+)?)$|(?:node|event|trans)id$"
_CODE_NAME = r"\b(?:code|status|port|type|mcc|zip|category|kind|version)$"
_CALENDAR_NAME = r"^(?:year|month|day|hour|minute|week|weekday|day of week)$"


@dataclass
class Roles:
    entities: list[Field] = field(default_factory=list)  # the likeliest first
    numbers: list[Field] = field(default_factory=list)
    categories: list[Field] = field(default_factory=list)


def assign_roles(draft: Draft, fields: list[Field], has_time: bool) -> Roles:
    roles = Roles()
    for each in fields:
        if reason := _reason_to_leave_out(each):
            draft.leave_out(each.name, reason)
        elif _is_entity(each, has_time):
            roles.entities.append(each)
        elif each.is_numeric and not (each.is_whole and each.is_called(_CODE_NAME)):
            roles.numbers.append(each)
        elif len(each.counts) <= min(MOST_CATEGORY_VALUES, each.filled / 2):
            roles.categories.append(each)
        else:
            draft.leave_out(each.name, "ids or free text")
    roles.entities.sort(key=_entity_rank)
    return roles


def _reason_to_leave_out(field: Field) -> str | None:
    if not field.counts:
        return "empty"
    if len(field.counts) == 1 and not field.is_numeric and field.filled > 1:
        return "constant"
    if field.is_numeric:
        steps = np.diff(field.numbers)
        is_sorted = len(steps) > 1 and ((steps >= 0).all() or (steps <= 0).all())
        if field.is_called(_CALENDAR_NAME) or (is_sorted and field.is_called(TIME_NAME + "|^step$")):
            return "other measures of time"
        if is_sorted and (np.abs(steps) == 1).all():
            return "ids or free text"
    elif max(map(len, field.counts)) > LONGEST_NAME or any(text[0] in "[{" for text in field.counts):
        return "ids or free text"
    return "ids or free text" if _names_something(field) and not _repeats(field) else None


def _repeats(field: Field) -> bool:
    return 1 < len(field.counts) <= 0.8 * field.filled


def _entity_rank(field: Field) -> int:
    return next((rank for rank, pattern in enumerate(_ENTITY_NAMES) if field.is_called(pattern)), len(_ENTITY_NAMES))


def _names_something(field: Field) -> bool:
    is_named = field.is_called(_ID_NAME) or _entity_rank(field) < len(_ENTITY_NAMES)
    return is_named and (field.is_whole or not field.is_numeric)


def _is_entity(field: Field, has_time: bool) -> bool:
    is_few = len(field.counts) <= MOST_CATEGORY_VALUES
    if not _repeats(field) or (is_few and not has_time and not field.is_numeric and _entity_rank(field) > 1):
        return False
    return _names_something(field) or (not field.is_numeric and not is_few and len(field.counts) <= field.filled / 5)
