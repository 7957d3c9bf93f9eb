"""Writes three weeks of made-up readings from six hosts, for docs/guides/service-metrics.md: metrics.csv."""

import csv
import math
from datetime import datetime, timedelta
from pathlib import Path
from random import Random
from zoneinfo import ZoneInfo

START = datetime(2026, 5, 11, tzinfo=ZoneInfo("America/New_York"))
HOSTS = {"shop-1": 200, "shop-2": 220, "shop-3": 180, "search-1": 80, "search-2": 90, "search-3": 70}
HOLIDAY = "05-25"

# The hosts' names begin with, from, for how many minutes, and the factors on traffic and on latency.
CHANGES = [
    ("shop-2", "05-20 14:00", 45, 1, 4),  # a fault: one host is slow
    ("shop", "05-27 11:00", 60, 0.2, 3),  # a fault: an outage of the whole service
    ("search-3", "05-29 16:00", 120, 0, 1),  # a fault: a host stops reporting
    ("search", "05-23 22:00", 60, 1, 5),  # planned work
    ("search-1", "05-21 09:30", 5, 1, 3),  # harmless: one slow reading
]

random = Random(1)
with Path("metrics.csv").open("w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["time", "service", "host", "rps", "latency_ms"])
    for minute in range(0, 21 * 1440, 5):
        time = START + timedelta(minutes=minute)
        is_day_off = time.weekday() >= 5 or f"{time:%m-%d}" == HOLIDAY
        load = 0.3 + math.sin(math.pi * (minute % 1440) / 1440) ** 4 * (0.2 if is_day_off else 1)
        for host, size in HOSTS.items():
            rps, latency = size * load * random.gauss(1, 0.04), (70 + 20 * load) * random.gauss(1, 0.05)
            for hosts, start, minutes, traffic_factor, latency_factor in CHANGES:
                if (
                    host.startswith(hosts)
                    and f"{time - timedelta(minutes=minutes):%m-%d %H:%M}" < start <= f"{time:%m-%d %H:%M}"
                ):
                    rps, latency = rps * traffic_factor, latency * latency_factor
            if rps:
                writer.writerow([time.isoformat(), host.split("-")[0], host, round(rps, 1), round(latency, 1)])
