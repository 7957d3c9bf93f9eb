"""Replay files through a monitor."""

from streamdetect.backtest.result import ScanResult
from streamdetect.backtest.scan import scan

__all__ = ["ScanResult", "scan"]
