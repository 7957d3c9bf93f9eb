"""What a rendered page says, for comparing with its input."""

import html
import json
import re
from types import SimpleNamespace

import numpy as np


def charts_in(page):
    """Each chart's data, with its columns as arrays. `flagged` is a mask."""
    charts = []
    for _, text in re.findall(r"""data-chart=(['"])(.*?)\1[> ]""", page):
        chart = json.loads(html.unescape(text))
        chart |= {column: np.array(chart[column], float) for column in ("time", "value", "low", "high")}
        charts.append(SimpleNamespace(**chart, flagged=np.isin(np.arange(len(chart["time"])), chart["anomalous"])))
    return charts


def text_of(page):
    return " ".join(html.unescape(re.sub(r"(?s)<(script|style)>.*?</\1>|<[^>]*>", " ", page)).split())


def table_after(heading, page):
    """The rows of the first table after this text, without its header."""
    table = page[page.index(heading) :].split("</table>")[0]
    return [list(map(text_of, re.findall(r"(?s)<td.*?</td>", row))) for row in table.split("<tr")[2:]]
