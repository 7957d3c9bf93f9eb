"""Errors that a user can fix. The message is the whole text to show: what was wrong, where, and what to do."""

import difflib
from collections.abc import Iterable


class StreamdetectError(Exception):
    """The job failed."""

    exit_status = 1


class ConfigError(StreamdetectError):
    """The config or the call is wrong."""

    exit_status = 2


class InputError(StreamdetectError):
    """The events cannot be read."""


class StateError(StreamdetectError):
    """Saved state cannot be used."""


class FencedError(StateError):
    """Another member has taken over this state, so nothing more may be saved or sent from it."""


class VerdictError(StreamdetectError):
    """A verdict cannot be given or undone."""


class UnknownIncidentError(VerdictError):
    """No incident that is still kept has this id."""


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that `word` is most likely a typo of, if any is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold()[:200], by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the nearest choice, and all of them."""
    choices = list(choices)
    return f"The nearest is {nearest(word, choices, cutoff=0)!r}; the choices are {', '.join(choices)}."
