"""Every test runs against a directory and against Redis."""

from contextlib import closing

import numpy as np
import pytest

from streamdetect.config import load_config
from streamdetect.errors import StateError
from streamdetect.state import Checkpoints, checkpoints, open_store
from streamdetect.stateful import pack_parts, unpack
from tests.state.saving import WATCHES, entry, load, numbers, position, save


@pytest.fixture(params=["directory", "redis"])
def store(request, tmp_path):
    state = request.getfixturevalue("redis").url if request.param == "redis" else tmp_path / "state"
    with closing(open_store(load_config({"state": state, **WATCHES}))) as store:
        yield store


def claim(store):
    return Checkpoints(store, "shop", "all")


def three_checkpoints(store):
    first = claim(store)
    for number in (1, 2, 3):
        save(first, number)
        first.record([entry(number)])
    files = store.claim("all")
    return files, sorted(name for name in files.names() if name.startswith("checkpoint"))


def test_the_newest_checkpoint_comes_back_with_the_journal_since_and_only_two_are_kept(store):
    assert load(claim(store)) == (None, None, [], [])
    files, _ = three_checkpoints(store)
    assert len(files.names()) == 4
    found = load(claim(store))
    assert (found.header.position, numbers(found), found.damaged) == (position(3), [3], [])


def test_arrays_of_every_shape_come_back_from_many_chunks(store):
    table = np.zeros(300_000, [("key", "u8"), ("means", "f4", 3), ("seen", "?")])
    table["key"] = np.arange(len(table))
    arrays = [table, table[:0], np.arange(12.0).reshape(3, 4).T, np.zeros((5, 0)), np.array(7), np.arange(9)[::2]]
    save(claim(store), 1, {"arrays": arrays, "count": np.int64(3), "cases": b"\0"})
    learned = unpack(load(claim(store)).learned)
    assert (learned["count"], learned["cases"]) == (3, b"\0")
    for before, after in zip(arrays, learned["arrays"], strict=True):
        np.testing.assert_array_equal(before, after, strict=True)
        assert after.flags.writeable
        assert after.flags.aligned


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:12] + b"\7" + data[13:], lambda _: b"?"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before_which_is_then_kept(store, damage):
    files, (older, newer) = three_checkpoints(store)
    files.write(newer, [damage(files.read(newer))])
    second = claim(store)
    found = load(second)
    assert (found.header.position, numbers(found), found.damaged) == (position(2), [2, 3], [newer])
    save(second, 4)
    assert older in files.names()
    assert newer not in files.names()


def test_with_no_usable_checkpoint_nothing_is_changed(store):
    files, names = three_checkpoints(store)
    for name in names:
        files.write(name, [b"rubbish"])
    before = sorted(files.names())
    with pytest.raises(StateError, match=r"every checkpoint in .* is damaged"):
        load(claim(store))
    assert sorted(files.names()) == before


@pytest.mark.parametrize("tail", [checkpoints.encode_entry(entry(9))[:-1], b"\1", bytes(100)])
def test_a_torn_journal_hides_neither_earlier_entries_nor_later_ones(store, tail):
    files, _ = three_checkpoints(store)
    files.append(max(files.names()), tail)
    claim(store).record([entry(4), entry(5)])
    assert numbers(load(claim(store))) == [3, 4, 5]


def test_the_journal_outlives_checkpoints_that_were_never_written(store):
    first = claim(store)
    save(first, 1)
    for number in (1, 2):
        first.record([entry(number)])
        first.begin()
    assert numbers(load(claim(store))) == [1, 2]


def test_a_later_format_is_refused_rather_than_taken_for_damage(store, monkeypatch):
    first = claim(store)
    save(first, 1)
    with monkeypatch.context() as later:
        later.setattr(checkpoints, "FORMAT", 99)
        save(first, 2)
    with pytest.raises(StateError, match=r"format 99.*Upgrade"):
        load(claim(store))


def test_an_array_of_objects_cannot_be_loaded():
    packed = b"".join(pack_parts({"array": np.zeros(1, "<f8")}))
    with pytest.raises(StateError):
        unpack(packed.replace(b"<f8", b"|O8"))
