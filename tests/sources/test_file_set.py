from pathlib import Path

import pytest

from streamdetect.errors import InputError
from streamdetect.sources import ALL, file, file_set
from tests.sources.reading import Reading
from tests.sources.test_file import Log


@pytest.fixture(autouse=True)
def _quick_and_in_small_pieces(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(file, "LINGER_SECONDS", 0.02)
    monkeypatch.setattr(file, "CHUNK_BYTES", 600)
    for name, value in {"READ_SECONDS": 0.05, "LIST_SECONDS": 0, "AHEAD_EVENTS": 12}.items():
        monkeypatch.setattr(file_set, name, value)


def written(name, numbers):
    log = Log(Path(name))
    log.write(numbers)
    return log


def read_all(pattern, position=None, **settings):
    with Reading(pattern, position, **settings) as reading:
        numbers = reading.until()
        assert reading.gaps == []
        return numbers, reading.position()


def test_a_backlog_comes_in_time_order_wherever_it_is_restarted():
    for first, name in enumerate(["a.jsonl", "b.csv", "c.jsonl"]):
        written(name, range(first, 300, 3))
    numbers, position = [], None
    while len(numbers) < 300:
        with Reading("*", position) as reading:
            numbers += reading.take(1)
            position = reading.position()
    assert numbers == list(range(300))
    assert read_all("*", position)[0] == []


def test_no_batch_straddles_the_end_of_the_history():
    logs = [written("a.log", range(0, 100, 2)), written("b.log", range(1, 30, 2))]
    with Reading("*.log") as reading:
        end = reading.start().reader.end(ALL)
        logs[1].write([31, 200])
        assert sorted(reading.until(lambda: reading.reader.has_passed(ALL, end))) == [*range(30), *range(30, 100, 2)]
        assert reading.until() == [31, 200]
    assert read_all("*.log", history=0)[0] == []


@pytest.mark.parametrize("pattern", ["*.log", "*"])
@pytest.mark.parametrize("how", ["rename", "copytruncate", "compress", "date"])
def test_rotations_and_new_files_lose_and_repeat_nothing_running_or_stopped(pattern, how):
    log, worker = written("app.log", [0]), written("app-1.log", [1])
    with Reading(pattern) as reading:
        assert reading.until() == [0, 1]
        log.write([2])
        log.rotate(how)
        log.write([3])
        written("new.log", [4])
        assert sorted(reading.until()) == [2, 3, 4]
        position = reading.position()
    late = written("late.log", [5])
    for number, each in enumerate([log, log, late], 3):
        each.write([2 * number])
        each.rotate(how)
        each.write([2 * number + 1])
    worker.write([12])
    numbers, position = read_all(pattern, position)
    assert numbers == list(range(5, 13))
    assert read_all(pattern, position)[0] == []


def test_rotated_copies_that_match_at_the_first_start_are_read_once():
    log = written("app.log", [0])
    for number in (1, 2):
        log.rotate("compress")
        log.write([number])
    assert read_all("app.log*")[0] == [0, 1, 2]


def test_a_rotation_to_a_name_like_another_workers_is_known_by_its_contents():
    written("app-1.log", [0])
    written("app.log", [1])
    position = read_all("*.log")[1]
    written("app.log", [2]).path.with_name("app-1.log").rename("app-2.log")
    Path("app.log").rename("app-1.log")
    written("app.log", [3])
    assert read_all("*.log", position)[0] == [2, 3]


def test_a_renamed_file_is_read_on_and_a_deleted_one_is_forgotten():
    with Reading("*.log") as reading:
        assert reading.until() == []
        log = written("a.log", [0])
        assert reading.until() == [0]
        log.path.rename("b.log")
        log = written("b.log", [1])
        assert reading.until() == [1]
        log.write([2])
        log.path.unlink()
        assert reading.until() == [2]
        assert reading.position().files == {}


def test_widening_a_path_to_a_glob_repeats_nothing():
    log = written("a.log", [0])
    position = read_all("a.log")[1]
    log.write([2])
    written("b.log", [1])
    assert read_all("*.log", position)[0] == [1, 2]


def test_a_folder_that_is_not_there_is_an_error():
    with pytest.raises(InputError, match="no folder logs"):
        Reading("logs/*.log")
