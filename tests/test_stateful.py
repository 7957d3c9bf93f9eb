"""State is stored under declared keys, and what does not match the declarations is refused."""

import msgspec
import numpy as np
import pytest

from streamdetect.arrays import Array, grown, record
from streamdetect.errors import StateError
from streamdetect.stateful import ANY, State, Stateful, pack, stored, unpack


class Note(msgspec.Struct):
    text: str
    span: tuple[float, float] | None = None


class Part(Stateful):
    table: Array = stored("means", rows="entities")

    def __init__(self):
        self.table = np.zeros((0, 2), record(mean="f8", count="i4"))


class Whole(Stateful):
    count: int = stored("seen")
    fixed: Array = stored("fixed")
    flags: Array = stored("flags", rows="entities")
    log: Array = stored("log", rows=ANY)
    notes: dict[int, list[Note]] = stored("notes")
    part: Part = stored("part")
    parts: list[Part] = stored("parts")
    separate: Part = stored("separate", own_rows=True)
    named: dict[str, Part] = stored("named")
    absent: Part | None = stored("absent")
    sample: list[Array] = stored("sample")
    snapshot: State | None = stored("snapshot")

    def __init__(self):
        self.count, self.fixed, self.flags, self.log = 0, np.zeros(3), np.zeros(0, bool), np.zeros(0)
        self.part, self.parts, self.separate, self.named = Part(), [Part()], Part(), {"a": Part()}
        self.notes, self.absent, self.sample, self.snapshot = {}, None, [], None


def used():
    whole = Whole()
    whole.count, whole.flags, whole.log = np.int64(7), np.ones(4, bool), np.arange(9.0)
    for part, rows in ((whole.part, 4), (whole.parts[0], 4), (whole.separate, 2), (whole.named["a"], 1)):
        part.table = grown(part.table, rows)
        part.table["mean"] = rows
    whole.notes = {2**63: [Note("a", (np.float64(1), np.inf))]}
    whole.sample, whole.snapshot = [np.ones(2)], {"rows": [np.ones(1)]}
    return whole


@pytest.mark.parametrize("carry", [lambda state: state, lambda state: unpack(pack(state))])
def test_state_comes_back_whole(carry):
    again = Whole()
    again.restore(carry(used().state()))
    assert pack(again.state()) == pack(used().state())
    assert again.notes == {2**63: [Note("a", (1.0, np.inf))]}


def test_state_is_plain_data_under_the_declared_keys():
    state = unpack(pack(used().state()))
    assert (state["seen"], list(state["part"])) == (7, ["means"])
    assert state["notes"] == {2**63: [{"text": "a", "span": [1.0, np.inf]}]}


def test_a_state_shares_nothing_with_the_objects_that_saved_and_loaded_it():
    whole, again = used(), Whole()
    state = whole.state()
    before = pack(state)
    again.restore(state)
    for each in (whole, again):
        each.fixed[0] = each.sample[0][0] = each.snapshot["rows"][0][0] = each.part.table["mean"] = 5
        each.notes[2**63][0].text = "b"
    assert pack(state) == before


def means(*shape):
    return {"means": np.zeros(shape, Part().table.dtype)}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("seen", "7", "at seen: Expected `int`, got `str`"),
        ("fixed", np.zeros(4), r"at fixed: expected an array of shape \(3,\), found one of shape \(4,\)"),
        ("fixed", np.zeros(3, np.float32), "at fixed: expected an array of float64, found one of float32"),
        ("fixed", [0.0] * 3, "at fixed: expected an array, found list"),
        ("log", np.zeros(()), "at log: expected an array of shape"),
        ("part", means(4, 3), r"at part.means: expected an array of shape \(4, 2\)"),
        ("part", means(3, 2), "at part.means: it has rows for 3 entities, but flags has rows for 4"),
        ("parts", [means(5, 2)], "at parts.0.means: it has rows for 5 entities"),
        ("part", {}, "at part.means: it is missing"),
        ("part", None, "at part: expected named parts"),
        ("parts", [], "at parts.0: it is missing"),
        ("named", {"a": means(1)}, "at named.a.means: expected an array of shape"),
        ("absent", means(4, 2), "at absent: this config has no such part"),
        ("notes", {1: [{"text": 1}]}, "at notes: Expected `str`, got `int`"),
        ("sample", [1], "at sample: Expected `numpy.ndarray`"),
        ("other", 1, "at other: this version has no such part"),
    ],
)
def test_what_does_not_match_is_refused_with_its_path(key, value, message):
    with pytest.raises(StateError, match=message):
        Whole().restore(used().state() | {key: value})


def test_a_key_cannot_be_used_twice():
    class Careless(Part):
        other: int = stored("means")

    with pytest.raises(TypeError, match="two attributes under one key"):
        Careless().state()
