"""Programs that await only `ctx` and are hard to replay, but that few seeds generate."""

from collections import Counter

import pytest

from tests.replay import search
from tests.replay.programs import Node
from tests.replay.world import Trial

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")

SHAPES = {
    "tasks that report, and then receive": Node(
        "gather",
        1,
        "gather",
        branches=(
            (Node("say", 2, "own"), Node("receive", 3)),
            (Node("log", 4, "own"), Node("receive", 5)),
        ),
    ),
    "a task that starts while a quick step is stored": Node(
        "background",
        1,
        "cancel",
        branches=((Node("spend", 2, "own"), Node("step", 3, "args", "a")),),
        then=(Node("step", 4, "args", "b"), Node("spend", 5, "own")),
    ),
}


@pytest.mark.parametrize("seed", [2, 6, 10])  # Each shape needs a timing that one of these has.
@pytest.mark.parametrize("shape", SHAPES)
def test_a_fault_at_every_commit(shape, seed):
    trial = Trial((SHAPES[shape], Node("ask", 9, "own")), seed)
    for failure in search.failures(trial, Counter()):
        pytest.fail(str(failure), pytrace=False)


def test_a_step_that_waits_does_not_go_on_between_a_drain_and_its_stop():
    child = (Node("spend", 3, "equal"), Node("child", 4, "own"))
    program = (Node("spend", 1, "own"), Node("nested", 2, "lambda", "b", 1, branches=(child,)))
    for failure in search.failures(Trial(program, 44, blocking=True), Counter()):
        pytest.fail(str(failure), pytrace=False)
