"""A simulated payment stream with planted incidents, and a config that watches it."""

from pathlib import Path

from streamdetect.demo.simulation import Planted, Simulation, simulate

CONFIG = Path(__file__).with_name("monitor.yaml")

__all__ = ["CONFIG", "Planted", "Simulation", "simulate"]
