import pytest

from tests.support.waiting import collect


def only(*names):
    """Run a test that takes `theirs` on these runtimes alone."""
    return pytest.mark.parametrize("theirs", names, indirect=True)


async def logs(job):
    return [event.message for event in await collect(job.events()) if event.kind == "log"]
