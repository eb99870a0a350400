"""Generated agents meet a crash, a stop or an unload at every commit, and are replayed rightly.

`programs.py` makes the agents, `world.py` runs them and `oracle.py` holds the properties. For more
of them, pass `--replay-seeds 200`.
"""

from collections import Counter

import pytest

from tests.replay import oracle, search
from tests.replay.mutations import MUTATIONS
from tests.replay.world import play

# A call that a cancelled task had made, and not yet awaited, is dropped.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("replay_seeds")))


@pytest.mark.parametrize("kind", search.KINDS)
def test_a_fault_at_every_commit(kind, seed):
    tally = Counter()
    for failure in search.failures(search.trial_for(kind, seed), tally):
        print(failure)  # This shows even if the shrinking runs out of time.
        pytest.fail(str(search.shrink(failure)), pytrace=False)
    assert tally["replays"] > 0


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_a_broken_replay_is_noticed(mutation, monkeypatch):
    with monkeypatch.context() as patch:
        mutation(patch)
        trials = (search.trial_for("durable", seed) for seed in range(30))
        found = (
            one for trial in trials for one in search.failures(trial, Counter(), range(2, 20, 4))
        )
        failure = next(found, None)
    assert failure is not None
    assert "async def agent" in str(failure) and f"seed {failure.trial.seed}" in str(failure)
    oracle.judge(failure.trial, play(failure.trial)[0])  # The whole replay gets it right.
