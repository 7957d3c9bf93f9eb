import gzip
import json
import shutil
import time

import pytest

from streamdetect.errors import InputError
from streamdetect.sources import ALL, Idle
from streamdetect.sources import file as source
from streamdetect.sources.positions import KafkaPosition
from tests.sources.reading import START, Reading, event


class Log:
    """A file that is written and rotated as logrotate does it. Each CSV file has another order of columns."""

    def __init__(self, path):
        self.path, self.rotations = path, 0
        path.touch()

    def write(self, numbers, path=None):
        columns = ["ts", "n"][:: -1 if self.rotations % 2 else 1]
        with (path or self.path).open("a") as file:
            if self.path.suffix != ".csv":
                file.writelines(json.dumps(event(n)) + "\n" for n in numbers)
                return
            if not file.tell():
                file.write(",".join(columns) + "\n")
            file.writelines(",".join(str(event(n)[column]) for column in columns) + "\n" for n in numbers)

    def older(self, number, suffix=""):
        return self.path.with_name(f"{self.path.name}.{number}{suffix}")

    def rotate(self, how):
        for number in range(0 if how == "date" else self.rotations, 0, -1):
            suffix = ".gz" if how == "compress" else ""
            self.older(number, suffix).rename(self.older(number + 1, suffix))
        self.rotations += 1
        if how == "copytruncate":
            shutil.copy(self.path, self.older(1))
        elif how == "compress":
            self.older(1, ".gz").write_bytes(gzip.compress(self.path.read_bytes()))
            self.path.unlink()
        elif how == "date":
            self.path.rename(self.path.with_stem(f"{self.path.stem}-2024-01-0{self.rotations}"))
        else:
            self.path.rename(self.older(1))
        self.path.write_text("")


@pytest.fixture(params=["events.csv", "events.jsonl"])
def log(request, tmp_path):
    return Log(tmp_path / request.param)


def read_all(log, position=None, **settings):
    with Reading(log.path, position, **settings) as reading:
        return reading.until(), reading.position(), reading.gaps


def test_the_lag_is_the_bytes_not_yet_read_in_rotated_files_too(log):
    log.write(range(3))
    with Reading(log.path) as reading:
        reading.take(3)
        assert reading.reader.lag() == 0
        read = log.path.stat().st_size
        for start in (3, 6):
            log.write(range(start, start + 3))
            log.rotate("rename")
        log.write([9])
        assert reading.reader.lag() == sum(each.stat().st_size for each in log.path.parent.iterdir()) - read


def test_half_a_line_waits_for_the_rest_even_across_a_restart(tmp_path):
    log = Log(tmp_path / "events.csv")
    log.path.write_text(f"ts,n\n{START},1\n{START},2")
    with Reading(log.path) as reading, log.path.open("a") as file:
        assert reading.until() == [1]
        position = reading.position()
        print(f"3\n{START},4", file=file, flush=True)
        assert reading.until() == [23, 4]
    assert read_all(log, position)[0] == [23, 4]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_every_position_is_exact_when_rows_span_lines(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(source, "CHUNK_BYTES", 300)
    notes = ["plain", '"two\n1700000000,-1,lines"', "plain\n", '"a\n\nb"'] + ["plain"] * 15
    rows = [f"{START},{n},{notes[n % len(notes)]}\n" for n in range(150)]
    (path := tmp_path / "events.csv").write_text("".join(["Exported today\n", "ts,n,note\n", *rows]), newline=ending)
    stops = []
    with Reading(path) as reading:
        while len(reading.numbers) < 150:
            reading.take(1)
            stops.append((len(reading.numbers), reading.position()))
    assert reading.numbers == list(range(150))
    for count, position in stops[:-1]:
        with Reading(path, position) as resumed:
            assert resumed.start().reader.has_passed(ALL, position)
            assert not resumed.reader.has_passed(ALL, stops[-1][1])
            assert resumed.take(150 - count) == list(range(count, 150))
            assert resumed.reader.has_passed(ALL, stops[-1][1])


@pytest.mark.parametrize("rotations", [1, 3])
@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize("how", ["rename", "copytruncate", "compress", "date"])
def test_rotation_loses_and_repeats_nothing(log, how, is_down, rotations):
    if how == "date":
        log.older = lambda *_: log.path  # nothing to renumber
    log.write(range(10))
    with Reading(log.path) as reading:
        assert reading.until() == list(range(10))
        position = reading.position()
        for turn in range(1, rotations + 1):
            log.write(range(turn * 10, turn * 10 + 10))
            log.rotate(how)
        log.write(range(rotations * 10 + 10, 100))  # longer than the old file was
        numbers, position, gaps = read_all(log, position) if is_down else (reading.until(), reading.position(), [])
        assert (numbers, gaps + reading.gaps) == (list(range(10, 100)), [])
    log.write([100])
    assert read_all(log, position)[0] == [100]


def test_a_writer_that_has_not_reopened_is_still_followed(log):
    log.write([0])
    with Reading(log.path) as reading:
        assert reading.until() == [0]
        log.path.rename(log.older(1))
        log.write([1], log.older(1))
        assert reading.until() == [1]
        position = reading.position()
        assert read_all(log, position)[::2] == ([], [])
        log.path.touch()
        assert reading.until() == []
        log.write([2], log.older(1))
        log.write([3])
        assert reading.until() == [2, 3]


def test_a_rotated_file_gives_its_unended_last_line_once(log):
    log.write([0, 1])
    log.path.write_text(log.path.read_text().rstrip())
    with Reading(log.path) as reading:
        assert reading.until() == [0]
        log.rotate("rename")
        log.write([2])
        assert reading.take(1) == [1]
        assert read_all(log, reading.position())[0] == reading.until() == [2]


def test_a_file_that_was_empty_when_last_seen_is_found_after_rotation(log):
    log.write([-1])
    log.rotate("rename")
    position = read_all(log)[1]
    log.write([0])
    log.rotate("rename")
    log.write([1])
    assert read_all(log, position)[::2] == ([0, 1], [])


def test_lines_read_between_the_copy_and_the_truncation_are_no_gap(log):
    log.write(range(5))
    shutil.copy(log.path, log.older(1))
    log.write([5])
    with Reading(log.path) as reading:
        assert reading.until() == list(range(6))
        log.path.write_text("")
        assert reading.until() == []
        log.write([6])
        assert (reading.until(), reading.gaps) == ([6], [])


def test_other_files_with_similar_names_are_left_alone(log):
    log.write([0])
    position = read_all(log)[1]
    log.rotate("rename")
    for name in (f"events-2{log.path.suffix}", f"{log.path.name}.bak"):
        log.write([-1], log.path.with_name(name))
    log.write([1])
    assert read_all(log, position)[::2] == ([1], [])


def test_a_file_that_is_overwritten_with_no_copy_is_a_gap(log):
    log.write(range(3))
    with Reading(log.path) as reading:
        reading.until()
        position = reading.position()
        log.path.write_text("")
        log.write(range(10, 20))
        for numbers, _, gaps in (read_all(log, position), (reading.until(), None, reading.gaps)):
            assert numbers == list(range(10, 20))
            assert ["truncated or replaced" in gap for gap in gaps] == [True]


def test_history_ends_at_an_exact_event_and_can_be_left_out(log, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 300)
    log.write(range(99))
    with Reading(log.path) as everything, Reading(log.path, history=0) as only_new:
        end = everything.start().reader.end(ALL)
        assert only_new.start().reader.has_passed(ALL, end)
        log.write([99, 100])
        with Reading(log.path, everything.position()) as resumed:
            assert resumed.until(lambda: resumed.held and resumed.reader.has_passed(ALL, end)) == list(range(99))
        assert everything.until(lambda: everything.reader.has_passed(ALL, end)) == list(range(99))
        assert everything.until() == only_new.until() == [99, 100]


def test_a_position_from_another_source_is_a_gap(log):
    log.write([0])
    numbers, _, gaps = read_all(log, KafkaPosition({"payments/0": 5}))
    assert (numbers, len(gaps)) == ([0], 1)


def test_a_file_that_has_gone_is_waited_for(log):
    log.write([0])
    position = read_all(log)[1]
    log.path.unlink()
    with Reading(log.path, position) as reading:
        assert reading.until(Idle.UNREACHABLE) == []
        log.write([1])
        assert (reading.until(), len(reading.gaps)) == ([1], 1)


@pytest.mark.parametrize(("name", "cause"), [("gone.csv", "No such file"), ("", "directory"), ("a.gz", "compressed")])
def test_what_cannot_be_followed_is_named(tmp_path, name, cause):
    with pytest.raises(InputError, match=f"{tmp_path / name}.*{cause}"):
        Reading(tmp_path / name).start()


def rotate_keeping_two(log, first):
    """Rotate, and write ten events to the new file. The pauses let the file system's clock tell the steps apart."""
    log.rotations = min(log.rotations, 1)  # the rename replaces the oldest
    log.rotate("rename")
    time.sleep(0.02)
    log.write(range(first, first + 10))
    time.sleep(0.02)


@pytest.mark.parametrize(("rotations", "is_down", "gaps"), [(3, False, 0), (4, False, 1), (3, True, 1)])
def test_later_files_are_read_when_this_one_was_deleted_and_a_loss_is_a_gap(log, rotations, is_down, gaps):
    log.write(range(10))
    with Reading(log.path) as reading:
        reading.take(10)
        for turn in range(1, rotations + 1):
            rotate_keeping_two(log, 10 * turn)
        numbers, _, found = read_all(log, reading.position()) if is_down else (reading.until(), None, reading.gaps)
    assert (numbers, len(found)) == (list(range(10 * rotations - 20, 10 * rotations + 10)), gaps)


def test_an_empty_rotated_file_hides_no_later_one(log):
    log.write([0])
    position = read_all(log)[1]
    for numbers in ([], [1], [2]):
        log.rotate("rename")
        time.sleep(0.02)
        log.write(numbers)
    assert read_all(log, position)[::2] == ([1, 2], [])
