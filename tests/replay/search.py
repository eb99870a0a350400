"""Trying a program with a fault at every commit, and shrinking it if it fails."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, replace

from tests.replay import oracle, programs
from tests.replay.world import FAULTS, Trial, play

_SEQUENTIAL = {*programs.CALLS, *programs.OUTPUT, *programs.SEQUENTIAL, "fresh argument"}

# The features of each kind of agent, and its settings.
KINDS = {
    "durable": (programs.FEATURES, {}),
    "unloaded": (programs.FEATURES, {"unload": True}),
    # Only a durable agent resumes a stream, records a sleep, and keeps `finally` code from acting.
    "retries": (programs.FEATURES - {"write", "sleep", "finally"}, {"durable": False}),
    "def": (_SEQUENTIAL, {"blocking": True}),
}


@dataclass(frozen=True)
class Failure:
    trial: Trial
    violation: oracle.Violation

    def __str__(self):
        trial = self.trial
        faults = ", then ".join(f"{kind} commit {number}" for kind, number in trial.faults)
        agent = "durable=True" if trial.durable else "retries=5"
        settings = f"{agent}, unload_after=0" if trial.unload else agent
        heading = f"# seed {trial.seed}, {settings}, {faults or 'no fault'}"
        return f"{self.violation}\n\n{heading}\n{trial.source}"


def trial_for(kind, seed):
    features, settings = KINDS[kind]
    if kind == "def":
        settings = settings | {"unload": seed % 2 == 1}
    return Trial(programs.generate(f"{kind} {seed}", features), seed, **settings)


def failures(trial, tally, commits=None):
    """Run it with no fault, and then with one at each commit. Some runs meet a second fault."""
    first = FAULTS[trial.seed % len(FAULTS)]
    for commit in commits or itertools.count(-1):
        chance = random.Random(f"{trial.seed} {commit}")
        faults = [(first, commit)] if commit >= 0 else []
        if faults and chance.random() < 0.4:
            faults.append((chance.choice(FAULTS), chance.randrange(6)))
        faulty = replace(trial, faults=tuple(faults))
        history, lives = play(faulty)
        tally.update(runs=1, replays=len(history.runs) - 1)
        tally.update(diverged=oracle.divergence(history) is not None)
        try:
            oracle.judge(faulty, history)
        except oracle.Violation as violation:
            yield Failure(faulty, violation)
        if faults and not commits and lives[0].struck_at is None:
            return


def shrink(failure):
    """The failure of the smallest program found that breaks the same property."""
    property = failure.violation.property
    # A smaller program seldom fails later, so only the commits up to this one are tried.
    commits = range(failure.trial.faults[0][1] if failure.trial.faults else -1, -2, -1)
    for program in programs.smaller(failure.trial.program):
        for found in failures(replace(failure.trial, program=program), Counter(), commits):
            if found.violation.property == property:
                return shrink(found)
    return failure
