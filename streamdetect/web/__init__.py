"""The pages, the API and the charts, for the live monitor and for reports.

A page loads no outside resource, and all its text is escaped.
A template extends "base.html" and may import the macros of "incident.html" and "chart.html".
"""

from streamdetect.web.chart import Chart, Points, draw
from streamdetect.web.render import Renderer, security_policy

__all__ = ["Chart", "Points", "Renderer", "draw", "security_policy"]
