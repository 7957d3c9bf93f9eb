"""Any method as a River anomaly detector. Only this module imports River when it is loaded."""

import math
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from river import base

from streamdetect.detectors.contract import MANY
from streamdetect.errors import InputError
from streamdetect.events.values import plain
from streamdetect.library.detector import Detector, Direction

_KEPT = 1024  # the latest events, learned again when a new feature appears
Event = Mapping[Hashable, Any]


class RiverDetector(base.AnomalyDetector):
    """One method for River's pipelines and filters, such as `RiverDetector("lof", k=20)`.

    The score is -log10 of the chance of an event this extreme. River's filters cannot take NaN, so it is
    0 while warming up. Features that hold text are categories, and `by` names the one that identifies the entity. A
    feature may be missing. When a new one appears, learning starts again from the latest 1,024 events. A method
    that learns from labels takes one as `y`: true for anomalous, false for normal, None for unknown.
    """

    def __init__(
        self, method: str = "auto", by: Hashable | None = None, direction: Direction = "both", **kwargs: Any
    ) -> None:
        self.method, self.by, self.direction = method, by, direction
        self.kwargs = kwargs  # the method's parameters, under the name by which River knows them
        self._detector = Detector(method, direction=direction, **kwargs)
        self._is_text: dict[Hashable, bool] = {}  # for each feature
        self._kept: deque[tuple[Event, Any]] = deque(maxlen=_KEPT)

    @property
    def _supervised(self) -> bool:
        """River's pipelines pass `y` only to a step that says so."""
        return self._detector.takes_labels

    def learn_one(self, x: Event, y: Any = None) -> None:
        event = {name: plain(value) for name, value in x.items()}
        new = {
            name: isinstance(value, str)
            for name, value in event.items()
            if name not in self._is_text and name != self.by and value is not None and value == value
        }
        if new:
            self._start_again(self._is_text | new, [*self._kept, (event, y)])
        elif self._is_text:
            self._learn(self._detector, [(event, y)], self._is_text)
        self._kept.append((event, y))

    def score_one(self, x: Event, y: Any = None) -> float:
        """`y` is ignored. River's filters pass on whatever `learn_one` was given."""
        if not self._is_text:
            return 0.0
        score = float(self._detector.score(**self._arguments([x], self._is_text))[0])
        return 0.0 if math.isnan(score) else score

    def _start_again(self, is_text: dict[Hashable, bool], labelled: Sequence[tuple[Event, Any]]) -> None:
        if len(is_text) > MANY:
            raise InputError(f"There are more than {MANY:,} features. Pass categories as text rather than one-hot.")
        is_text = {name: is_text[name] for name in sorted(is_text, key=repr)}  # whatever order they came in
        detector = Detector(self.method, direction=self.direction, **self.kwargs)
        self._learn(detector, labelled, is_text)
        self._detector, self._is_text = detector, is_text

    def _learn(self, detector: Detector, labelled: Sequence[tuple[Event, Any]], is_text: dict[Hashable, bool]) -> None:
        events, labels = zip(*labelled, strict=True)
        given = None if all(label is None for label in labels) else [plain(label) for label in labels]
        detector.learn(**self._arguments(events, is_text), labels=given)

    def _arguments(self, events: Sequence[Event], is_text: dict[Hashable, bool]) -> dict[str, Any]:
        numbers, categories = (
            {name: [event.get(name) for event in events] for name in is_text if is_text[name] == text}
            for text in (False, True)
        )
        return {
            "X": {name: _quick(column) for name, column in numbers.items()},
            "categories": categories,
            "entities": None if self.by is None else {"by": [event.get(self.by) for event in events]},
        }


def _quick(column: list[Any]) -> Any:
    """An array of floats is read several times as fast as a list that could hold anything."""
    return np.array(column) if len(column) == 1 and type(column[0]) is float else column
