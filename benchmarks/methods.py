"""The speed of each method, learning included, beside its peers measured in the same run."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.figures import Figure, parse_arguments, report
from streamdetect.cli import THREAD_LIMITS
from streamdetect.detectors import catalogue
from streamdetect.detectors.contract import Inputs, Layout, Observations
from streamdetect.detectors.scorer import Scorer
from streamdetect.detectors.supervised.examples import ANOMALOUS, LABEL_UPDATE, NORMAL, LabelUpdates

COMPARED, WIDE = (8, 32), 200  # fields
WITHOUT_PEER = 100_000  # events a second
BATCH, GROWN = 4096, 500_000  # events
WINDOW_SECONDS = 3600.0  # for a method that gathers its own window; events come a second apart
# Rows of numbers say nothing of these methods' speed, so each is left to the benchmark named.
ELSEWHERE = {"subsequence": "subsequences", "dense_subgraph": "graphs", "subgraph": "graphs", "beacon": "network"}
ANOMALOUS_SHARE, TAUGHT_BATCHES = 0.01, 48  # for a method that learns from labels
ONE_THREAD = dict.fromkeys((*THREAD_LIMITS, "NUMBA_NUM_THREADS"), "1")


def layout_for(takes: Inputs, fields: int) -> Layout:
    """As near to so many fields as the method takes. One that reads context is given half of its numbers as that."""
    context = min(fields // 2, takes.context[1])
    numbers = context + min(fields - context, takes.numbers[1])
    window = WINDOW_SECONDS if takes.own_window else 0.0
    return Layout(
        numbers,
        0 if numbers else min(fields, takes.categories[1]),
        per_entity=takes.needs_entity,
        window=window,
        step=window,
        context=context,
        local_time=np.asarray if takes.needs_time else None,
    )


def ours(method: str, fields: int, refit_every: int, *, skips: bool = True) -> float:
    """With the peers' settings where there are peers, and otherwise its defaults."""
    kind, table = catalogue.find(method), peers.rows(fields)
    alike = {"sample": peers.WINDOW, "refit_every": refit_every, "k": peers.NEIGHBOURS, "trees": peers.TREES}
    known = kind.parameters.__struct_fields__ if method in peers.PEERS else ()
    layout = layout_for(kind.takes, fields)
    scorer = Scorer(catalogue.build(method, layout, {name: alike[name] for name in alike if name in known}))
    if not skips:
        scorer.detector.refit_share = 0.0

    def step(batch):
        codes = (batch[:, : layout.categories] + 10).astype("uint64")
        observations = Observations.of(batch[:, : layout.numbers], codes=codes)
        observations.time[:] += scorer.seen
        scorer.score(observations)

    if method in catalogue.LEARN_FROM_LABELS:
        return taught(scorer, step, table)
    step(table[:1200])  # loads the compiled code
    # A young detector refits and calibrates far more often than it later will.
    began = time.process_time()
    while scorer.seen < GROWN and time.process_time() - began < 2 * peers.SECONDS:
        at = scorer.seen % (len(table) - BATCH)
        step(table[at : at + BATCH])
    return peers.events_per_second(step, table, BATCH, scorer.seen)


def taught(scorer: Scorer, step: peers.Step, table: np.ndarray) -> float:
    """Each event is labelled a batch later. Fits are far apart, so many batches are timed, after as many untimed."""
    random, examples = np.random.default_rng(0), scorer.detector.examples
    updates, times = np.zeros(0, LABEL_UPDATE), []
    for position in range(0, 2 * TAUGHT_BATCHES * BATCH, BATCH):
        batch = table[random.integers(len(table), size=BATCH)]
        anomalous, positions = random.random(BATCH) < ANOMALOUS_SHARE, position + np.arange(BATCH)
        batch[anomalous, :3] += 2
        began = time.process_time()
        examples.begin(position, LabelUpdates(updates, np.ones(BATCH, np.bool_), position, 1.0))
        examples.expect(positions, np.ones(BATCH, np.bool_))
        step(batch)
        examples.end(position + BATCH, position)
        times.append(time.process_time() - began)
        updates = np.zeros(BATCH, LABEL_UPDATE)
        updates["position"], updates["before"] = positions, position + BATCH
        updates["label"] = np.where(anomalous, ANOMALOUS, NORMAL)
    return BATCH / np.mean(times[TAUGHT_BATCHES:])


def theirs(methods: list[str], pythons: list[str], refit_every: int) -> dict[str, list[float]]:
    """Each peer's speeds, from the first environment that has it."""
    speeds: dict[str, list[float]] = {}
    wanted = [f"{method}: {name}" for method in methods for name in peers.PEERS.get(method, ())]
    for python in [sys.executable, *pythons]:
        arguments = [str(refit_every), ",".join(map(str, COMPARED)), *(each for each in wanted if each not in speeds)]
        command = [python, "-W", "ignore", "-m", "benchmarks.peers", *arguments]
        speeds |= json.loads(subprocess.check_output(command, env=os.environ | ONE_THREAD).splitlines()[-1])
    if absent := [each for each in wanted if each not in speeds]:
        print(f"Not installed, so not compared: {'; '.join(absent)}. See --python.", file=sys.stderr)
    return speeds


def figures(method: str, speeds: dict[str, list[float]], refit_every: int) -> Iterator[Figure]:
    kind = catalogue.find(method)
    rivals = {name: speeds[key] for name in peers.PEERS.get(method, ()) if (key := f"{method}: {name}") in speeds}
    widths = {min(fields, widest(kind.takes)): None for fields in (*COMPARED, WIDE)}
    for place, fields in enumerate(widths):
        label, speed = f"{method}, {fields} field{'s' * (fields > 1)}", ours(method, fields, refit_every)
        compared = place < len(COMPARED)
        floor = WITHOUT_PEER if compared and method not in peers.PEERS else None
        yield Figure(f"{label}: events a second", speed, floor=floor)
        if not (compared and rivals):
            continue
        for name, rival in rivals.items():
            yield Figure(f"{label}: {name}", rival[place])
        fastest = max(rival[place] for rival in rivals.values())
        yield Figure(f"{label}: against the fastest peer", speed / fastest, floor=1, target=2)
        if getattr(kind, "refit_share", 0.0):  # scikit-learn skips no refit
            yield Figure(
                f"{label}: the same, skipping no refit", ours(method, fields, refit_every, skips=False) / fastest
            )


def widest(takes: Inputs) -> int:
    layout = layout_for(takes, WIDE)
    return layout.numbers + layout.categories


# River's own detectors run at River's speed.
SUITES = [name for name in catalogue.names() if not name.startswith("river.") and name not in ELSEWHERE]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", action="append", default=[], help="an interpreter that has more peers; repeatable")
    parser.add_argument("--refit-every", type=int, default=peers.WINDOW, help="rows, for ours and for scikit-learn")
    options = parse_arguments(parser, SUITES)
    threadpool_limits(1)
    left = "; ".join(f"{method} (benchmarks.{name})" for method, name in ELSEWHERE.items())
    print(f"Left to their own benchmarks: {left}.", file=sys.stderr)
    measured = theirs(options.suites, options.python, options.refit_every)
    report(figure for method in options.suites for figure in figures(method, measured, options.refit_every))
