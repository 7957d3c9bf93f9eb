"""Short ways to put a table, or a sample and some later points, to a method."""

import numpy as np

from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import PEEK, Guard, Layout, Observations

OPEN = Guard(-np.inf, np.inf)


def rows(values):
    return np.array(values, float).reshape(len(values), -1)


def on_table(method, table, /, **params):
    table = rows(table)
    return catalogue.build(method, Layout(table.shape[1]), params).fit_score(table, np.zeros((len(table), 0), "u8"))


def after(method, sample, points, /, **params):
    """The assessment of the points by a detector that has learned the sample."""
    detector = catalogue.build(method, Layout(rows(sample).shape[1]), params)
    detector.reserve(1, 0)
    detector.assess(Observations.of(rows(sample)), OPEN)
    detector.refit()
    return detector.assess(Observations.of(rows(points), PEEK), OPEN)


def stands_out(method, normal, point, /, **params):
    """Whether the point is odder than all the normal ones after the first 1,000, which are learned."""
    raw_score = np.abs(after(method, normal[:1000], np.vstack([normal[1000:], point]), **params).raw_score)
    return raw_score[-1] > raw_score[:-1].max()


def shape(curve, noise, size=1500):
    """Noisy points along a curve, given as a function from -1..1 to its coordinates."""
    random = np.random.default_rng(0)
    points = np.column_stack(curve(random.uniform(-1, 1, size)))
    return points + noise * random.normal(size=points.shape)


def ring():
    return shape(lambda along: (np.cos(np.pi * along), np.sin(np.pi * along)), 0.05)


def two_clouds(random, size, fields=2):
    return random.normal(size=(size, fields)) + random.choice([-8, 8], (size, 1))
