"""The fuzzer's targets hold for their starting inputs, so that they keep up with the code."""

import inspect

import pytest

from tests.fuzz import links
from tests.fuzz.catalogue import TARGETS


@pytest.mark.parametrize("name", TARGETS)
async def test_a_target_holds_for_its_starting_inputs(name):
    target = TARGETS[name]
    async with links.bench() as bench:
        inputs = await target.starting_inputs(bench)
        assert inputs
        for data in inputs:
            if inspect.iscoroutinefunction(target.check):
                await target.check(bench, data)
            else:
                target.check(data)
