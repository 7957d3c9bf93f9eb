import pytest

from tests.events.reading import known, read_stream, reasons
from tests.sources.reading import START, Reading

LOG = (
    b"#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n#path\tconn\n"
    b"#fields\tts\tagent\tduration\tlocal\n#types\ttime\tstring\tinterval\tbool\n"
    b'100.5\t"quoted\t1.5\tT\n'
    b"101\t-\t-\tF\n"
    b"102\t(empty)\t1\t-\n"
    b"103\tcut off\t1\n"
    b"104\t\xff\t1\tT\n"
    b"#close\t2026-03-02-00-00-00\n"
    b"#separator \\x7c\n#unset_field|?\n#fields|local|duration|agent|ts\n#types|bool|interval|string|time\n"
    b"?|2|T|105\n"
)


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b" \n", b"   \r\n"])
def test_a_log_gives_the_values_of_its_json_twin(size, ending):
    batch = read_stream(LOG.replace(b"\n", ending), ["agent", "local"], size, time="ts + duration")

    assert reasons(batch) == [None, None, None, "broken_csv", "invalid_utf8", None]
    assert known(batch.time) == [102, 101, 103, None, None, 107]
    assert batch.column("agent").texts == ['"quoted', None, None, None, None, "T"]
    assert batch.column("local").texts == ["true", "false", None, None, None, None]


def test_a_followed_log_resumes_after_a_restart(tmp_path):
    path = tmp_path / "conn.log"
    path.write_text(f"#separator \\x09\n#fields\tts\tn\n#types\ttime\tcount\n{START}\t1\n{START}\t2")
    with Reading(path) as reading:
        assert reading.until() == [1]
        position = reading.position()
    with path.open("a") as file:
        file.write(f"3\n{START}\t4\n#close\t2026\n")
    with Reading(path, position) as reading:
        assert reading.until() == [23, 4]


def test_the_separator_may_be_spelled_as_a_letter():
    assert read_stream("#separator \\t\n#fields\ta\tb\n1\t2\n", ["b"]).column("b").texts == ["2"]


def test_a_tab_may_end_every_line():
    assert read_stream("#separator \\x09\t\n#fields\ta\tb\t\n1\t2\t\n", ["b"]).column("b").texts == ["2"]
