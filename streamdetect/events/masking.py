"""Replaces each value of a sensitive field with a token: a keyed hash, after the last four characters if wanted.

The hash needs a key because card numbers and e-mail addresses are few enough to be found by trying them all.
"""

import hashlib
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Literal

from streamdetect.events import operations
from streamdetect.events.batch import Batch
from streamdetect.events.column import Column
from streamdetect.events.values import INDEX, key_text, loose_name
from streamdetect.paths import state_home

Masking = Literal["last4", "hash"]

_TOKEN = re.compile(r"(?:\.\.\..{4})?#[0-9a-f]{16}", re.DOTALL)
_DIGITS = 16  # of the hash, in hexadecimal
_SHORTEST_WITH_ENDING = 8  # four characters of a shorter value would give most of it away


def clear_name(field: str) -> str:
    """The column with a sensitive field's full values. Only expressions read it, and no config can name it."""
    return f"\0{field}"


class Masks:
    """A config's sensitive fields, and their key."""

    def __init__(self, fields: Mapping[str, Masking] | None = None, secret: str | None = None) -> None:
        self.declared = dict(fields or {})
        self.fields = dict(self.declared)  # and the derived fields that would give one away
        self.secret = secret  # the config's `sensitive_key`
        self._tokens = {kind: operations.cached(partial(self._token, kind)) for kind in ("last4", "hash")}

    def __bool__(self) -> bool:
        return bool(self.fields)

    @cached_property
    def key(self) -> bytes:
        return hashlib.sha256(self.secret.encode()).digest() if self.secret else _users_key()

    @property
    def key_to_store(self) -> bytes | None:
        """A key that the config does not give is kept with the state, which would be useless without it."""
        return self.key if self.fields and not self.secret else None

    def adopt(self, stored_key: bytes | None) -> None:
        """Go on with the key that a state was made with, unless the config gives one."""
        if stored_key and self.fields and not self.secret:
            self.key = stored_key
            self._tokens = {kind: operations.cached(partial(self._token, kind)) for kind in self._tokens}

    def kind_of(self, field: str) -> Masking | None:
        """Whatever lies within a sensitive field is masked too, and so is the object or array that holds one."""
        path = _path(field)
        kinds = {
            kind if len(other) <= len(path) else "hash"
            for name, kind in self.fields.items()
            if (other := _path(name))[: len(path)] == path[: len(other)]
        }
        return min(kinds, default=None)  # "hash" is the stricter

    def apply(self, field: str, column: Column) -> Column:
        """The column as it is, if the field is not sensitive."""
        kind = self.kind_of(field)
        return operations.on_texts(self._tokens[kind], column) if kind else column

    def hide(self, batch: Batch, field: str, column: Column) -> None:
        """Put a sensitive field in the batch, as tokens and in the column that only expressions read."""
        batch.columns[clear_name(field)], batch.columns[field] = column, self.apply(field, column)

    def derive(self, batch: Batch, field: str, evaluate: Callable[[Batch], Column]) -> None:
        """Add a derived field to the batch. A sensitive one is computed from full values, and then masked."""
        if self.kind_of(field):
            clear = {name: batch.columns.get(clear_name(name), column) for name, column in batch.columns.items()}
            self.hide(batch, field, evaluate(batch.adding(clear)))
        else:
            batch.columns[field] = evaluate(batch)

    def hashed(self, text: str) -> str:
        """The same for a value and for its token."""
        return self._tokens["hash"](text)[-_DIGITS:]

    def fingerprint(self, field: str) -> str:
        """Changes when the field's tokens do. Empty if it has none."""
        kind = self.kind_of(field)
        return f"{kind} {self.secret and self.hashed('')}" if kind else ""

    def _token(self, kind: str, text: str) -> str:
        if "#" in text and _TOKEN.fullmatch(text):  # copied from an incident, into a table or a label
            return text
        text = key_text(text)
        digest = hashlib.blake2s(text.encode(), key=self.key, digest_size=_DIGITS // 2).hexdigest()
        return f"...{text[-4:]}#{digest}" if kind == "last4" and len(text) >= _SHORTEST_WITH_ENDING else f"#{digest}"


@cache
def _path(field: str) -> list[str]:
    """As loose as the matching of CSV columns, so that no other spelling of a sensitive field reads it in the clear."""
    return [loose_name(part) for part in INDEX.sub("", field).split(".")]


def _users_key() -> bytes:
    """Made on first use and kept in a file, so that `scan` and `run` agree. A read-only home gets a new one."""
    key = secrets.token_bytes(32)
    with suppress(OSError, RuntimeError):
        path = state_home() / "sensitive.key"
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file, suppress(FileExistsError):
                file.write(key)
                os.fsync(file.fileno())
                os.link(file.name, path)  # of two processes that start together, the first wins
        key = hashlib.sha256(path.read_bytes() or key).digest()
    return key
