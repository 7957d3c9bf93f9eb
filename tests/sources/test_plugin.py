import pytest

from streamdetect.errors import InputError, StateError
from streamdetect.sources import ALL, Idle, MessageLog, MissedEventsError
from streamdetect.sources.plugin import PluginReader
from streamdetect.sources.positions import PipePosition, PluginPosition
from tests.sources.reading import START, Reading, decoder


class Pages(MessageLog):
    """The event n has the offset (page, line). Those before `first` have expired."""

    Offset, stream, poll_seconds = tuple[int, int], "pages", 0

    def __init__(self, count):
        self.first, self.count, self.is_away = 0, count, False

    def read(self, after):
        if self.is_away:
            raise ConnectionError("hunter2")
        start = self.first if after is None else 10 * after[0] + after[1] + 1
        if start < self.first:
            raise MissedEventsError(f"{self.first - start} events have expired.", divmod(self.first - 1, 10))
        return [(divmod(n, 10), b'{"ts": %d, "n": %d}' % (START + n, n)) for n in range(start, self.count)[:8]]

    def last(self):
        self.read(None)
        return divmod(self.count - 1, 10) if self.count else None


def reading_of(source, position=None, history=None):
    return Reading("-", position, history, reader=PluginReader("book", source, decoder())).start()


def test_every_position_is_exact_and_no_batch_straddles_the_end_of_the_history():
    first = reading_of(source := Pages(12))
    position, end = first.position(), first.reader.end(ALL)
    source.count, seen = 25, []
    for expected in (range(8), range(8, 12), range(12, 20), range(20, 25)):
        with reading_of(source, position) as reading:
            assert reading.reader.has_passed(ALL, end) == (len(seen) >= 12)
            assert reading.take(1) == list(expected)
            position, seen = reading.position(), seen + reading.numbers


@pytest.mark.parametrize(("held", "history", "first"), [(5, None, 0), (5, 60, 0), (5, 0, 5), (0, 0, 0), (0, None, 0)])
def test_a_first_start_reads_all_or_nothing_of_what_is_there(held, history, first):
    reading = reading_of(source := Pages(held), history=history)
    assert reading.reader.has_passed(ALL, reading.reader.end(ALL)) == (first == held)
    source.count = 7
    assert reading.until() == list(range(first, 7))


def test_a_source_that_is_away_is_never_taken_for_quiet_and_stops_a_start():
    reading = reading_of(source := Pages(1))
    assert reading.until() == [0]
    source.count, source.is_away = 2, True
    assert reading.step() is Idle.UNREACHABLE
    with pytest.raises(InputError, match=r"cannot read pages from book \(ConnectionError\)"):
        reading_of(source)
    source.is_away = False
    assert reading.until() == [1]


def test_missed_events_are_a_gap():
    reading = reading_of(source := Pages(3))
    reading.until()
    source.first, source.count = 10, 12
    assert (reading.until(), reading.gaps) == ([10, 11], ["7 events have expired."])


@pytest.mark.parametrize(
    "position", [PipePosition(), PluginPosition("book", "other", [9, 9]), PluginPosition("other", "pages", 99)]
)
def test_a_position_from_another_source_is_a_gap(position):
    reading = reading_of(Pages(2), position)
    assert (reading.until(), len(reading.gaps)) == ([0, 1], 1)


def test_an_offset_of_another_type_is_refused():
    with pytest.raises(StateError, match="book cannot use its saved offset"):
        reading_of(Pages(2), PluginPosition("book", "pages", 7))
