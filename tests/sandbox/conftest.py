import pytest

import arcp
from tests.support.daemon import require
from tests.support.waiting import soon


@pytest.fixture
def bubblewrap():
    require("bwrap")


@pytest.fixture
def run(bubblewrap):
    """`ctx.run` in a job of its own. Text is a script for `sh`."""

    async def run(argv, lease=None, *, settings=None, **options):
        runtime, completed = arcp.Runtime(**settings or {}), []
        argv = ["sh", "-c", argv] if isinstance(argv, str) else argv

        @runtime.agent
        async def it(_, ctx):
            completed.append(await ctx.run(argv, **options))

        async with runtime.connect() as session:
            await soon(session.invoke("it", lease=lease), 60)
        return completed[0]

    return run
