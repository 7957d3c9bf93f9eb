"""What one field's name and first values say about it."""

import re
from collections import Counter
from functools import cached_property

import numpy as np

from streamdetect.events import Column
from streamdetect.events.column import Numbers

NEARLY_ALL = 0.95

_UNSET = {"-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "(empty)"}
_LABEL_NAME = re.compile(
    r"label|fraud|attack|anomal|outlier|malicious|malware|benign|launder|chargeback|change ?point|truth|intrusion"
    r"|\b(?:class|classes|classification|atk|verdict|threat|sar|spam|suspicious|abnormal)\b"
    r"|^(?:is )?(?:target|difficulty|normal|bad|outcome|gt|y true)$"
)
_LABEL_VALUES = {"benign", "malicious", "attack", "fraud", "fraudulent", "anomaly", "anomalous", "abnormal", "outlier"}


class Field:
    def __init__(self, name: str, column: Column) -> None:
        self.name = name
        self.column = column
        # sourceNodeId and SOURCE_NODE_ID both become "source node id".
        self.words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))

    def is_called(self, pattern: str) -> bool:
        return re.search(pattern, self.words) is not None

    @cached_property
    def counts(self) -> dict[str, int]:
        """How often each value occurs."""
        return {
            text: count for text, count in Counter(self.column.texts).items() if text and text.lower() not in _UNSET
        }

    @property
    def filled(self) -> int:
        return sum(self.counts.values())

    @cached_property
    def numbers(self) -> Numbers:
        """Those that are not missing."""
        return self.column.numbers[~np.isnan(self.column.numbers)]

    @property
    def is_numeric(self) -> bool:
        return len(self.numbers) >= max(1, NEARLY_ALL * self.filled)

    @property
    def is_whole(self) -> bool:
        return not (self.numbers % 1).any()

    @property
    def is_label(self) -> bool:
        if _LABEL_NAME.search(self.words) or (self.words == "y" and len(self.counts) <= 10):
            return True
        return len(self.counts) <= 50 and not _LABEL_VALUES.isdisjoint(map(str.lower, self.counts))
