"""Finds the fields that hold card numbers or e-mail addresses, which a proposed config masks."""

import re
from itertools import islice

from streamdetect.cli.proposal.draft import Draft
from streamdetect.cli.proposal.sample import SampledField
from streamdetect.config.sensitive import TYPO_SIMILARITY
from streamdetect.errors import nearest
from streamdetect.events import Column
from streamdetect.events.masking import Masking

_CARD = re.compile(r"[2-6](?:[ -]?[0-9]){12,18}")
_LONG_NUMBER = re.compile(r"(?:[ -]?[0-9]){12,19}")
_CARD_NAME = r"^(?!.*\b(?:time|date|ts|at)\b).*\b(?:(?:credit)?card(?:no|num|number|id)?|pan|ccn?|ccnum)\b"
_EMAIL = re.compile(r"(?<![^\s<,;\"'(=:])[\w.+'%-]++@(?:[\w-]++\.)+[^\W\d_]{2,}\b")
_LOOKED_AT = 2_000  # distinct values


def hide_sensitive(draft: Draft, fields: list[SampledField]) -> list[SampledField]:
    """The fields as the monitor will see them. A masked one is a name, so it is never taken for a number or a time."""
    seen = []
    for field in fields:
        if masking := _masking_for(field):
            draft.sensitive[field.name] = masking
            texts, codes = field.column.texts, field.column.codes.tolist()
            tokens = [f"#{code:x}" if text in field.counts else None for text, code in zip(texts, codes, strict=True)]
            field = SampledField(field.name, Column(tokens))
        seen.append(field)
    return seen


def drop_misleading(draft: Draft, fields: list[SampledField]) -> None:
    """A config is refused if it masks a field that it does not read, and that looks like a typo of one that it does."""
    used = repr((draft.watches, draft.settings))
    others = [each.name for each in fields if each.name not in draft.sensitive]
    for name in [name for name in draft.sensitive if name not in used and nearest(name, others, TYPO_SIMILARITY)]:
        del draft.sensitive[name]


def _masking_for(field: SampledField) -> Masking | None:
    texts = [text[:300].removesuffix(".0").lstrip("'") for text in islice(field.counts, _LOOKED_AT)]
    # A crawler's address in a few user agents is no reason to hide them all.
    mentions = [text for text in texts if "@" in text and _EMAIL.search(text)]
    if len(mentions) > len(texts) / 4 or any(map(_EMAIL.fullmatch, mentions)):
        return "hash"
    if field.is_called(_CARD_NAME) and any(map(_LONG_NUMBER.fullmatch, texts)):
        return "last4"
    numbers = list(filter(_CARD.fullmatch, texts))
    if 2 * len(numbers) < min(len(texts), 20) or not numbers:
        return None
    # One in ten other numbers has a valid check digit too. Made-up cards have none, but recur, unlike payments' ids.
    usual = sum(len(text) in (15, 16, 19) for text in numbers)
    recur = len(field.counts) <= field.filled / 2 and 2 * usual > len(texts)
    return "last4" if recur or 2 * sum(map(_passes_luhn, numbers)) > len(numbers) else None


def _passes_luhn(text: str) -> bool:
    digits = [int(digit) for digit in reversed(text) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
