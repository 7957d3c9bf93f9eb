"""Replaces each value of a sensitive field with a token: a keyed hash, after the last four characters if wanted.

The hash needs a key because card numbers and e-mail addresses are few enough to be found by trying them all.
"""

import hashlib
import os
import re
import secrets
import tempfile
from binascii import hexlify
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from typing import Literal

import numpy as np

from streamdetect.events import operations
from streamdetect.events.batch import Batch
from streamdetect.events.column import Codes, Column, PackedTexts, TextColumn
from streamdetect.events.siphash import siphash
from streamdetect.events.values import INDEX, key_text, loose_name
from streamdetect.paths import state_home

Masking = Literal["last4", "hash"]

_TOKEN = re.compile(rb"(?:\.\.\.(?P<ending>.{4}))?#(?P<hash>[0-9a-f]{16})")
_TEMPLATE, _ENDING, _HASH = np.frombuffer(b"...4242#0123456789abcdef\0", np.uint8), slice(3, 7), slice(8, 24)
_TRAILING_ZERO = re.compile(rb"\.[0-9]*0\0")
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

    def __bool__(self) -> bool:
        return bool(self.fields)

    @cached_property
    def key(self) -> bytes:
        if not self.fields:
            return bytes(16)  # only the keys of tables are hashed, and they are no secret
        return hashlib.sha256(self.secret.encode()).digest() if self.secret else _users_key()

    @property
    def key_to_store(self) -> bytes | None:
        """A key that the config does not give is kept with the state, which would be useless without it."""
        return self.key if self.fields and not self.secret else None

    def adopt(self, stored_key: bytes | None) -> None:
        """Go on with the key that a state was made with, unless the config gives one."""
        if stored_key and self.fields and not self.secret:
            self.key = stored_key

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
        return self._tokens(column, kind) if kind and len(column) else column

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

    def hashes(self, column: Column) -> Codes:
        """Keyed. They are the same for a value and its token, and for 3 and 3.0; and 0 where a value is missing."""
        return self._hashes(_key_texts(column))

    def fingerprint(self, field: str) -> str:
        """Changes when the field's tokens do. Empty if it has none."""
        kind = self.kind_of(field)
        return f"{kind} {self.secret and self.key_id}" if kind else ""

    @property
    def key_id(self) -> str:
        return hashlib.sha256(self.key).hexdigest()[:16]

    def _hashes(self, texts: PackedTexts) -> Codes:
        hashes = siphash(self.key, texts) * (np.diff(texts.ends, prepend=-1) > 1)
        for row, token in _tokens_among(texts):
            hashes[row] = int(token["hash"], 16)
        return hashes

    def _tokens(self, column: Column, kind: Masking) -> Column:
        """Each row fills in a template of the longest token, of which the parts that it does not need are left out."""
        texts = _key_texts(column)
        hashes = self._hashes(texts)
        endings = texts.chars.take(texts.ends[:, None] + np.arange(-4, 0, dtype=np.intp), mode="clip")
        has_ending = np.diff(texts.ends, prepend=-1) > _SHORTEST_WITH_ENDING
        for row, token in _tokens_among(texts):
            has_ending[row], endings[row] = bool(token["ending"]), list(token["ending"] or bytes(4))
        is_printable = ((endings >= ord(" ")) & (endings <= ord("~"))).view(np.uint32)[:, 0] == 0x01010101
        has_ending &= is_printable & (kind == "last4")

        chars = np.tile(_TEMPLATE, (len(hashes), 1))
        chars[:, _ENDING] = endings
        chars[:, _HASH] = np.frombuffer(hexlify(hashes.astype(">u8").tobytes()), np.uint8).reshape(-1, 16)
        starts = np.where(hashes == 0, _HASH.stop, np.where(has_ending, 0, _ENDING.stop))
        kept = (
            chars[:, starts[0] :]
            if (starts == starts[0]).all()
            else chars[np.arange(len(_TEMPLATE)) >= starts[:, None]]
        )
        return TextColumn(PackedTexts(np.frombuffer(kept.tobytes(), np.uint8), np.cumsum(len(_TEMPLATE) - starts) - 1))


def _key_texts(column: Column) -> PackedTexts:
    texts = column.packed()
    may_change = _TRAILING_ZERO.search(texts.chars.data) or not texts.joined().isascii()
    return operations.on_texts(key_text, column).packed() if may_change else texts


def _tokens_among(texts: PackedTexts) -> Iterator[tuple[int, re.Match[bytes]]]:
    """Tokens are copied from incidents into tables and labels, and must not be hashed a second time."""
    for row in texts.ends.searchsorted((texts.chars == ord("#")).nonzero()[0]).tolist():
        if token := _TOKEN.fullmatch(texts.chars[texts.start(row) : texts.ends[row]].tobytes()):
            yield row, token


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
