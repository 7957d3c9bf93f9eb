"""Whatever is given to one of the project's own parsers ends in a result or in a clear error."""

import math
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streamdetect.config import load_config
from streamdetect.config.quantities import format_duration, parse_budget, parse_duration
from streamdetect.errors import ConfigError, InputError, StateError
from streamdetect.events import Decoder, Expression, Schema
from streamdetect.events.compiler import FUNCTIONS
from streamdetect.service.schema import CheckpointHeader, JournalEntry
from streamdetect.state.checkpoints import decode_checkpoint, decode_entries, encode_checkpoint, encode_entry
from streamdetect.stateful import pack, unpack
from tests.events.reading import contents, known, read_stream
from tests.events.test_zeek_rows import LOG
from tests.state.saving import entry, header

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)

CONFIG = (Path(__file__).parent.parent / "examples" / "card-payments.yaml").read_bytes()
LEARNED = {"table": np.zeros(2, [("key", "u8"), ("means", "f4", 3)]), "rows": [np.arange(3), "text"]}
CHECKPOINT = b"".join(encode_checkpoint(header(0), LEARNED))
VALUES = [None, "", 0, -1.5, "007", "text", True, 1e308, 10**30, "2024-03-31T02:30", [1], {"a": 1}, "10.0.0.1", "\0"]


def spliced(whole):
    """`whole` with a few short stretches replaced."""

    def splice(edits):
        data = whole
        for start, length, new in edits:
            data = data[:start] + new + data[start + length :]
        return data

    pieces = st.binary(max_size=3) | st.sampled_from(sorted({bytes([letter]) for letter in whole}))
    edit = st.tuples(st.integers(0, len(whole)), st.integers(0, 3), pieces)
    return st.lists(edit, min_size=1, max_size=3).map(splice)


def compounds(part):
    operator = st.sampled_from(["+", "/", "//", "%", "**", "<", "==", "!=", "in", "and", "or", "if a else"])
    call = st.builds("{}({})".format, st.sampled_from(list(FUNCTIONS)), st.lists(part, max_size=2).map(", ".join))
    return st.builds("({} {} {})".format, part, operator, part) | call | part.map("(not {})".format)


ATOMS = st.sampled_from(["a", "b", "a.a", "0", "-1e100", "2", "''", "'007'", "null", "true", "[1, 'x']", "'::/0'"])


@seeded
@given(st.recursive(ATOMS, compounds, max_leaves=5))
def test_an_expression_that_loads_gives_each_event_the_same_answer_alone_as_in_a_batch(text):
    def answers(events):
        column = expression.evaluate(Decoder(Schema(expression.fields)).records(events))
        return list(zip(known(column.numbers), column.texts, strict=True))

    try:
        expression = Expression(text)
    except ConfigError:
        return
    events = [{"a": value, "b": VALUES[row * 3 % len(VALUES)]} for row, value in enumerate(VALUES)]
    assert answers(events) == [answer for event in events for answer in answers([event])]


QUANTITY = st.from_regex(r"([0-9.]{1,4}(e-?[0-9]{1,2})? ?(ms|s|m|h|d|y)?){1,2}", fullmatch=True)


@seeded
@given(QUANTITY, QUANTITY, st.booleans())
@example("1e99", "1e-99", False)
def test_a_duration_or_budget_that_loads_can_be_calculated_with(text, span, has_time):
    with suppress(ConfigError):
        size = parse_duration(text, has_time)
        assert 0 <= size <= 1e12
        assert not has_time or parse_duration(format_duration(size), True) == pytest.approx(size, abs=1e-3)
    with suppress(ConfigError):
        assert abs(math.log10(parse_budget(f"{text}/{span}", has_time).rate)) <= 15


@seeded
@given(spliced(CONFIG))
def test_a_mangled_config_loads_or_is_refused_by_its_name(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "mangled.yaml"
    path.write_bytes(data)
    try:
        outcome = path.name if load_config(path).schema.fields else ""
    except ConfigError as error:
        outcome = str(error)
    assert path.name in outcome


@seeded
@given(spliced(LOG.removeprefix(b"#separator")), st.integers(1, 50))
def test_a_mangled_zeek_log_reads_the_same_however_it_is_cut(data, size):
    def read(size):
        try:
            return contents(read_stream(b"#separator" + data, ["agent", "local"], size, time="ts + duration"))
        except InputError as error:
            return str(error)

    assert read(size) == read(1000)


@seeded
@given(spliced(CHECKPOINT))
def test_any_change_to_a_checkpoint_is_noticed_and_a_fitting_checksum_causes_no_crash(data):
    assert (decode_checkpoint(data, CheckpointHeader) is None) == (data != CHECKPOINT)
    with suppress(StateError):
        if found := decode_checkpoint(data[:-4] + struct.pack("<I", zlib.crc32(data[:-4])), CheckpointHeader):
            assert isinstance(unpack(found[1]), dict)


@seeded
@given(spliced(b"".join(encode_entry(entry(number)) for number in range(3))))
def test_a_mangled_journal_gives_only_entries_that_were_recorded(data):
    found = decode_entries(data, JournalEntry)
    assert found == [entry(number) for number in range(len(found))]


def test_a_whole_journal_entry_of_another_shape_is_refused():
    with pytest.raises(StateError, match="not valid at entry"):
        decode_entries(encode_entry(["another", "shape"]), JournalEntry)


def test_saved_state_that_is_cut_anywhere_is_refused():
    packed = pack(LEARNED)
    for length in range(len(packed)):
        with pytest.raises(StateError, match="cut short"):
            unpack(packed[:length])
