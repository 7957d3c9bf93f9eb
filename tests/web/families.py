"""A stream with one planted anomaly for each family of methods, as (watch, columns)."""

import numpy as np

from tests.streams import START

SIZE = 4000
TIME = START + 30.0 * np.arange(SIZE)
PLANTED = slice(3900, 3903)


def numbers(**watch):
    random = np.random.default_rng(0)
    x = random.normal(50, 2, SIZE).round(3)
    y = (2 * x + random.normal(0, 2, SIZE)).round(3)
    x[PLANTED] = [90, 400, 95]
    return {"fields": ["x", "y"], **watch}, {"ts": TIME, "x": x, "y": y}


def categories():
    random = np.random.default_rng(0)
    user = np.arange(SIZE) % 10
    country = np.where(user == 0, random.choice(["DE", "AT"], SIZE, p=[0.8, 0.2]), "FR")
    country[3900] = "BR"
    return {"categories": ["country"], "by": ["user"]}, {"ts": TIME, "user": user, "country": country}


def mix():
    random = np.random.default_rng(0)
    status = random.choice(["200", "404", "500"], SIZE, p=[0.9, 0.09, 0.01])
    status[3850:3900] = "500"
    return {"categories": ["status"], "method": "chi_square", "window": "1h"}, {"ts": TIME, "status": status}


def region():
    random = np.random.default_rng(0)
    lat, lon, patch = random.uniform(52.3, 52.7, SIZE), random.uniform(13.1, 13.7, SIZE), slice(3845, 3945, 2)
    lat[patch], lon[patch] = random.normal(52.52, 0.006, 50), random.normal(13.4, 0.01, 50)
    return {"fields": ["lat", "lon"], "method": "region", "window": "1h"}, {"ts": TIME, "lat": lat, "lon": lon}


def travel():
    random = np.random.default_rng(0)
    lat, lon = random.normal(52.5, 0.1, SIZE), random.normal(13.4, 0.1, SIZE)
    lat[3900], lon[3900] = 40.7128, -74.006
    watch = {"fields": ["lat", "lon"], "method": "travel", "by": ["user"]}
    return watch, {"ts": TIME, "lat": lat, "lon": lon, "user": np.arange(SIZE) % 40}


def ring():
    payer, payee = np.random.default_rng(0).integers(0, 300, (2, SIZE))
    payer[3850:3910], payee[3850:3910] = 1000 + np.arange(60) % 5, 1000 + np.arange(1, 61) % 5
    watch = {"categories": ["payer", "payee"], "method": "dense_subgraph", "window": "1h"}
    names = np.char.add("a", np.arange(1005).astype(str))
    return watch, {"ts": TIME, "payer": names[payer], "payee": names[payee]}


NUMERIC = {
    "statistical": {"fields": ["x"], "method": "zscore"},
    "contextual": {"fields": ["x"], "method": "series"},
    "window": {"fields": ["max(x)"], "window": "2m"},
    "proximity": {"method": "knn"},
    "clustering": {"method": "cluster"},
    "boundary": {"method": "one_class_svm"},
    "reconstruction": {"method": "pca"},
    "deviation": {"method": "exception"},
    "embedding": {"method": "embedding"},
    "combined": {"method": "ensemble"},
    "supervised": {"method": "supervised"},
    "rule": {"fields": [], "rule": "x > 80"},
}
