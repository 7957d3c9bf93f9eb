"""Incidents as HTML, for the live page and for reports: no script, no outside resource, and all text escaped.

A template extends "base.html" and may import the macros of "incident.html" and "chart.html".
"""

from streamdetect.web.chart import Chart, Points, draw
from streamdetect.web.render import Renderer, security_policy

__all__ = ["Chart", "Points", "Renderer", "draw", "security_policy"]
