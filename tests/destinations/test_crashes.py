"""The outbox's guarantees under crashes, lost answers, fallbacks and edits, all at random points."""

import itertools
import random

import pytest

from tests.destinations.by_hand import ByHand, Place
from tests.destinations.incidents import opened, resolved, updated


class CrashError(Exception):
    pass


def make_changes(chance):
    """Interleaved lives of incidents. Those named m... join a storm."""
    lives = []
    for number in range(12):
        name = f"{chance.choice('iim')}{number}"
        facts = {"severity": chance.choice(["warning", "critical"])}
        life = opened(name, **facts)
        if name.startswith("m"):
            facts["storm"] = "storm"
            life += updated(name, anomalies=1, **facts)
        for anomalies in range(2, chance.randint(2, 5)):
            life += updated(name, anomalies=anomalies, **facts)
        lives.append(life + resolved(name, **facts))
    turns = [life for life in lives for _ in life]
    chance.shuffle(turns)
    return [life.pop(0) for life in turns]


class Run:
    """The live loop and its store. A position is a number of changes."""

    def __init__(self, chance, changes):
        self.chance, self.changes = chance, changes
        self.places = [Place("every"), Place("urgent", {"severity": ["critical"]}), Place("log", is_pager=False)]
        self.heard = [place.heard for place in self.places]
        self.checkpoints, self.journal, self.risk = [(0, None, 0)], [], 0.05

    def record(self, entry):
        self.maybe_crash()
        self.journal.append((self.position, entry))
        self.maybe_crash()

    def maybe_crash(self):
        if self.chance.random() < self.risk:
            raise CrashError

    def edit_config(self):
        self.chance.shuffle(self.places)
        if self.chance.random() < 0.3:
            self.places = [place.edited(str(self.chance.random()), place.match or None) for place in self.places]

    def live(self):
        chance = self.chance
        if len(self.checkpoints) > 1 and chance.random() < 0.3:
            self.checkpoints.pop()
        self.position, saved, since = self.checkpoints[-1]
        entries = self.journal[since:]
        # The furthest ever recorded, also before the checkpoint: that may have been taken in mid-replay.
        replay_ends = max((position for position, _ in self.journal), default=0)
        process = ByHand(*self.places, saved=saved, journal=[entry for _, entry in entries], record=self.record)
        while replay_ends is not None or self.position < len(self.changes):
            if replay_ends is not None and self.position >= replay_ends:
                latest = {change.incident.id: change.incident for change in self.changes[: self.position]}
                process.reconcile([each for each in latest.values() if each.status == "firing"])
                replay_ends = None
            batch = self.changes[self.position : self.position + chance.randint(0, 3)]
            self.position += len(batch)
            process.put(batch)
            for _ in range(chance.randint(0, 8)):
                process.attempt(chance.randrange(3), arrives=chance.random() < 0.7, answered=chance.random() < 0.7)
                if chance.random() < 0.3:
                    process.write_journal()
            if chance.random() < 0.15:
                self.checkpoints.append((self.position, process.outbox.save(), len(self.journal)))
            self.maybe_crash()
        return process.deliver()


def stories(heard):
    """What was heard of each incident, without immediate repeats of a status."""
    names = {each.id for each in heard}
    return {
        name: [key for key, _ in itertools.groupby(each.status for each in heard if each.id == name)] for name in names
    }


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_every_incident_is_paged_once_and_resolved_in_order(first_seed):
    for seed in range(first_seed, first_seed + 100):
        chance = random.Random(seed)
        changes = make_changes(chance)
        run, process = Run(chance, changes), None
        while process is None:
            try:
                process = run.live()
            except CrashError:
                run.edit_config()
                run.risk *= 0.95
        every, urgent, log = run.heard
        paged = {change.incident.id: change.incident.severity for change in changes if change.incident.id[0] == "i"}
        assert {name for name in stories(every) if name[0] == "i"} == set(paged), seed
        assert {name for name in stories(urgent) if name[0] == "i"} == {k for k in paged if paged[k] == "critical"}, (
            seed
        )
        for pager in (every, urgent):
            for name, story in stories(pager).items():
                assert story == ["firing", "resolved"], (seed, name)
                counts = [each.anomalies for each in pager if each.id == name]
                assert counts == sorted(counts), (seed, name)
            assert not any(each.storm and each.status == "firing" for each in pager), seed
        assert all(change.incident in log for change in changes), seed
        assert all(story[-1] == "resolved" for story in stories(log).values()), seed
        assert not process.remembered(), seed
