"""Numbers as spreadsheets save them, such as 1.234,5 or ($1,234.50), rewritten plainly, and numbers with units."""

import math
import re
import unicodedata

import numpy as np

from streamdetect.errors import InputError
from streamdetect.events.column import Column
from streamdetect.events.units import conversion, split_unit
from streamdetect.events.values import number_of

_CURRENCY = r"(?:[$€£¥] ?)?"
_NUMBER = re.compile(
    rf"{_CURRENCY}(?P<bracket>\()?(?P<minus>[-\u2212])?\+?{_CURRENCY}"
    r"(?P<digits>[.,]?[0-9][0-9., '\u2019]{0,40}?)(?P<exponent>[eE][-+]?[0-9]+)?"
    r"(?P<late_minus>-)?(?: ?[$€£¥])?(?(bracket)\))"
)


def _digits_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    gap = f"[{grouping} '\u2019]"
    return re.compile(rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?:{gap}\d{{2,3}})*{gap}\d{{3}})(?:[{mark}](?P<fraction>\d+))?")


_DIGITS_BY_MARK = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}
_WITHOUT_GROUPING = str.maketrans("", "", ".,' \u2019")
_DECORATIONS = (",", "$", "(", "'", " ", '"')
_GUARDED = re.compile(r'\'(.+)|="(.+)"')  # how exports keep a spreadsheet from taking -47 for a formula
_RUN = 256  # cells checked at once, so that one odd cell slows only its neighbours
_SIMPLE_WITH_COMMA = re.compile("-?[0-9]+,[0-9]+")


class NumberFormat:
    """How one column writes its numbers.

    An ambiguous number such as 1,234 follows the `decimal` setting, or else the first earlier number whose decimal
    mark was clear. So the result is the same however the file is cut into chunks.
    """

    def __init__(self, place: str, decimal: str | None, separator: str) -> None:
        self._place = place
        self.mark = decimal
        self._semicolons = separator == ";"
        self.guessed: dict[str, str] = {}  # a number read before the mark was known, by the mark assumed

    def rewrite(self, cells: list[str]) -> list[str]:
        rewritten: list[str] = []
        for start in range(0, len(cells), _RUN):
            run = cells[start : start + _RUN]
            if not self.is_plain("\n".join(run)):
                run = [cell if ":" in cell else self._rewrite(cell) for cell in run]  # times have colons
            rewritten += run
        return rewritten

    def measure(self, column: Column, unit: str) -> Column:
        """The column as numbers of that unit. A text in a unit of another kind is missing."""
        if isinstance(column.values, np.ndarray):
            return column
        measured = {
            text: self._measure(text, unit)
            for text in dict.fromkeys(each for each in column.values if type(each) is str)
        }
        return Column(np.array([measured[each] if type(each) is str else number_of(each) for each in column.values]))

    def _measure(self, cell: str, unit: str) -> float:
        number, written = split_unit(cell) or (math.nan, "")
        return number_of(self._rewrite(number) if isinstance(number, str) else number) * conversion(written, unit)

    def is_plain(self, text: str) -> bool:
        """Whether these cells, one on each line, need no rewriting."""
        if (self.mark != "." and "." in text) or not text.isascii():
            return False
        return not any(map(text.__contains__, _DECORATIONS)) and not ("-" in text and "-\n" in text + "\n")

    def _rewrite(self, cell: str) -> str:
        if self.is_plain(cell):
            return cell
        if self.mark == "," and _SIMPLE_WITH_COMMA.fullmatch(cell):
            return cell.replace(",", ".")
        guarded = _GUARDED.fullmatch(cell)
        number = _NUMBER.fullmatch(unicodedata.normalize("NFKC", guarded[1] or guarded[2] if guarded else cell))
        if number is None or (cell.count(".") == 3 and "," not in cell):  # 10.100.200.250 is an address
            return cell
        readings = {
            mark: parts["whole"].translate(_WITHOUT_GROUPING) + (f".{parts['fraction']}" if parts["fraction"] else "")
            for mark, pattern in _DIGITS_BY_MARK.items()
            if (parts := pattern.fullmatch(number["digits"]))
        }
        if not readings:
            return cell
        if len(readings) == 1 and self.mark is None:
            self._learn(*readings)
        digits = readings[self.mark or self._guess(cell)] if len(set(readings.values())) > 1 else readings.popitem()[1]
        sign = "-" if number["bracket"] or number["minus"] or number["late_minus"] else ""
        return sign + digits + (number["exponent"] or "")

    def _learn(self, mark: str) -> None:
        self.mark = mark
        for assumed, cell in self.guessed.items():
            if assumed != mark:
                raise self._ambiguous(cell)

    def _guess(self, cell: str) -> str:
        mark = "," if "," in cell else "."
        if mark == "," and not self._semicolons:
            raise self._ambiguous(cell)
        self.guessed.setdefault(mark, cell)
        return mark

    def _ambiguous(self, cell: str) -> InputError:
        return InputError(
            f"{self._place}: {cell!r} could have decimals or thousands. "
            'Set decimal: "," or decimal: "." in the config to say which is the decimal mark.'
        )
