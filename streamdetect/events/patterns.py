"""Users' regular expressions. RE2 matches in linear time, so no pattern and no event can stall the monitor."""

from typing import Any

import re2

from streamdetect.errors import ConfigError

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False


def compile_pattern(pattern: str) -> Any:
    """An object with the methods of `re.Pattern`, for text or bytes. It is faster on bytes."""
    try:
        return re2.compile(pattern, _OPTIONS)
    except re2.error as error:
        raise ConfigError(
            f"cannot read the pattern {pattern[:200]!r}: {error.args[0].decode(errors='replace')[:200]}. "
            "Patterns follow RE2's syntax, which has no lookaround and no backreferences."
        ) from None
