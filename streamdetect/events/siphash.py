"""SipHash-2-4 (Aumasson and Bernstein, 2012): a keyed hash that cannot be computed or reversed without its key.

It is a kernel because `hashlib`, called for each event, would take longer than scoring the event.
"""

import numpy as np

from streamdetect.compiled import kernel
from streamdetect.events.column import Chars, Codes, PackedTexts, Rows

_START = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").astype(np.uint64)

Words = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


def siphash(key: bytes, texts: PackedTexts) -> Codes:
    """Each text's hash, under the first 16 bytes of the key."""
    hashes = np.empty(len(texts.ends), np.uint64)
    _hash_each(_START ^ np.tile(np.frombuffer(key, "<u8", 2), 2), texts.chars, texts.ends, hashes)
    return hashes


@kernel
def _hash_each(keyed: Codes, chars: Chars, ends: Rows, hashes: Codes) -> None:
    start = 0
    for row, end in enumerate(ends):
        v0, v1, v2, v3 = keyed[0], keyed[1], keyed[2], keyed[3]
        for at in range(start, end + 1, 8):
            word = np.uint64(end - start) << np.uint64(56) if at + 8 > end else np.uint64(0)
            for offset in range(min(8, end - at)):
                word |= np.uint64(chars[at + offset]) << np.uint64(8 * offset)
            v0, v1, v2, v3 = _rounds(2, v0, v1, v2, v3 ^ word)
            v0 ^= word
        v0, v1, v2, v3 = _rounds(4, v0, v1, v2 ^ np.uint64(0xFF), v3)
        hashes[row], start = v0 ^ v1 ^ v2 ^ v3, end + 1


@kernel
def _rounds(count: int, v0: np.uint64, v1: np.uint64, v2: np.uint64, v3: np.uint64) -> Words:
    for _ in range(count):
        v0, v2 = v0 + v1, v2 + v3
        v1, v3 = _rotated(v1, 13) ^ v0, _rotated(v3, 16) ^ v2
        v0, v2 = _rotated(v0, 32) + v3, v2 + v1
        v1, v3 = _rotated(v1, 17) ^ v2, _rotated(v3, 21) ^ v0
        v2 = _rotated(v2, 32)
    return v0, v1, v2, v3


@kernel
def _rotated(word: np.uint64, bits: int) -> np.uint64:
    return (word << np.uint64(bits)) | (word >> np.uint64(64 - bits))
