import numpy as np
import pytest

from streamdetect.events import Batch, Decoder, Expression, Rejection, Schema
from tests.events.reading import contents

LINES = [
    b'{"ts": 5, "id": 123456789012345678901234567890, "x": 1.5}',
    b"{broken",
    b'{"ts": 3, "id": "\\ud800", "x": NaN}',
    b'{"ts": 4, "id": {"a": [1, 2.0]}, "x": "7"}',
]
DECODER = Decoder(Schema(["id", "twice"], {"twice": Expression("x * 2")}, time="ts"))


@pytest.mark.parametrize("rows", [[3, 1, 0], [2, 2], []])
def test_taking_rows_is_like_decoding_only_them(rows):
    batch = DECODER.messages(LINES)
    contents(batch)  # fills the cached views, which must follow their rows
    expected = DECODER.messages([LINES[row] for row in rows])
    assert contents(batch.take(rows)) == contents(expected)
    assert batch.take(np.array(rows)).samples == expected.samples


def test_slices_join_up_again_with_each_sample_once():
    batch = DECODER.messages(LINES)
    joined = Batch.concat([batch.slice(0, 1), batch.slice(1, 1), batch.slice(1, 4)])
    assert contents(joined) == contents(batch)
    assert joined.samples == [(Rejection.BROKEN_JSON, "7 bytes like {a")]


@pytest.mark.parametrize("lines", [LINES, []])
def test_a_batch_survives_the_disk(lines):
    batch = DECODER.messages(lines)
    restored = Batch.from_bytes(batch.to_bytes())
    assert contents(restored) == contents(batch)
    assert restored.samples == batch.samples
