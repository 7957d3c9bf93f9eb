"""The timeline counts each incident in every stretch in which it fired."""

import math
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamdetect.monitor import Headline
from streamdetect.web import Renderer
from streamdetect.web.swimlanes import MOST_CELLS, swimlanes


@pytest.mark.parametrize("zone", [None, ZoneInfo("Asia/Kolkata")])
@pytest.mark.parametrize("span", [0.5, 3000, 4e5, 9e7])
def test_cells_agree_with_the_incidents(zone, span):
    random, headlines = np.random.default_rng(0), []
    for n, (opened, length) in enumerate((random.random((200, 2)) * [span, span / 9] + [1.7e9, 0]).tolist()):
        entity, ended = {"card": f"<c{n % 23}>"}, opened + length if n % 50 else math.inf
        headlines.append(Headline(str(n), "ab"[n % 2], entity, "warning", opened, n, 5.0, None, (), ended, ended))
    lanes = swimlanes(headlines, zone)
    assert lanes.width <= MOST_CELLS + 1
    assert ([lane.incidents for lane in lanes.watches], lanes.all_entities) == ([100, 100], 23)
    for lane in lanes.watches + lanes.entities:
        own = [each for each in headlines if each.watch == lane.watch or each.entity == lane.entity]
        assert all(any(cell.start <= each.opened < cell.end for cell in lane.cells) for each in own)
        for cell in lane.cells:
            assert cell.incidents == sum(each.opened < cell.end and each.ended >= cell.start for each in own)
    assert "card &lt;c1&gt;" in Renderer("UTC").macros("rows.html").timeline(lanes)
