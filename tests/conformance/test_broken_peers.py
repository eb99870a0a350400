"""Each check fails, with the right complaint, against a peer that has the fault it looks for."""

import asyncio
import re

import pytest
from arcp_conformance.client.checks import CLIENT_CHECKS
from arcp_conformance.client.target import ClientTarget
from arcp_conformance.runner import run_check
from arcp_conformance.runtime.checks import RUNTIME_CHECKS
from arcp_conformance.runtime.target import RuntimeTarget

from tests.conformance import client_faults, runtime_faults
from tests.conformance.app import OTHER_TOKEN, TOKEN, make_runtime
from tests.conformance.mangled_driver import MangledDriver
from tests.conformance.mangling import mangling_proxy

pytestmark = pytest.mark.timeout(300)

PATIENCE = 10
AT_ONCE = 24
FAULTS = runtime_faults.FAULTS | client_faults.FAULTS


async def against_runtime(check, url, rules):
    for _ in range(3):
        async with mangling_proxy(url, rules) as mangled:
            # Not entered: its first handshake would meet the fault, and be the first connection.
            result = await run_check(check, RuntimeTarget(mangled, TOKEN, OTHER_TOKEN, PATIENCE))
        if "too slowly to tell" not in result.reason:  # no verdict, on a machine that stalled
            break
    return result


async def against_client(check, rules):
    async def start():
        return MangledDriver(rules)

    async with ClientTarget(start, False, PATIENCE) as target:
        return await run_check(check, target)


async def run_all():
    slots, results = asyncio.Semaphore(AT_ONCE), {}

    async def run(check, url, broken):
        rules = FAULTS[check.id][1:] if broken else ()
        async with slots:
            results[check.id, broken] = await (
                against_runtime(check, url, rules) if url else against_client(check, rules)
            )

    async with make_runtime().serve("127.0.0.1", 0) as server, asyncio.TaskGroup() as group:
        for check in CLIENT_CHECKS:
            group.create_task(run(check, None, broken=True))
        for check in sorted(RUNTIME_CHECKS, key=lambda check: not check.waits):
            group.create_task(run(check, server.url, broken=True))
        for check in CLIENT_CHECKS:
            group.create_task(run(check, None, broken=False))
    return results


@pytest.fixture(scope="module")
def results():
    """All at once, since many of them sit out a timer or a timeout."""
    return asyncio.run(run_all())


def test_every_check_has_one_fault():
    assert sorted(FAULTS) == sorted(check.id for check in [*RUNTIME_CHECKS, *CLIENT_CHECKS])


@pytest.mark.parametrize("id", FAULTS)
def test_the_check_catches_its_fault(results, id):
    result = results[id, True]
    assert result.verdict == "fail", result.reason
    assert re.search(FAULTS[id][0], result.expected), "\n".join([result.came, *result.frames])


def test_the_client_passes_through_a_proxy_that_breaks_nothing(results):
    for result in (results[check.id, False] for check in CLIENT_CHECKS):
        assert result.verdict == "pass", "\n".join([result.expected, result.came, *result.frames])
