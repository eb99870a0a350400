"""Each check fails, with the right complaint, against a peer that has the fault it looks for.

No check fails against a runtime that only does what the texts allow.
"""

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
from tests.conformance.runtime_liberties import LIBERTIES

pytestmark = pytest.mark.timeout(300)

PATIENCE = 10
AT_ONCE = 48  # About half of them sit out a timer or a timeout.
BY_ID = {check.id: check for check in RUNTIME_CHECKS}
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


def check_of(case):
    return case.partition(":")[0]


async def run_all():
    slots, results = asyncio.Semaphore(AT_ONCE), {}

    async def run(key, judge, *arguments):
        async with slots:
            results[key] = await judge(*arguments)

    async with make_runtime().serve("127.0.0.1", 0) as server, asyncio.TaskGroup() as group:
        for check in CLIENT_CHECKS:
            group.create_task(run((check.id, True), against_client, check, FAULTS[check.id][1:]))
        cases = runtime_faults.FAULTS | LIBERTIES
        for case in sorted(cases, key=lambda case: not BY_ID[check_of(case)].waits):
            check, rules = BY_ID[check_of(case)], cases[case][1:]
            group.create_task(run((case, True), against_runtime, check, server.url, rules))
        for check in CLIENT_CHECKS:
            group.create_task(run((check.id, False), against_client, check, ()))
    return results


@pytest.fixture(scope="module")
def results():
    """All at once, since many of them sit out a timer or a timeout."""
    return asyncio.run(run_all())


def test_every_check_has_a_fault():
    ids = {check.id for check in [*RUNTIME_CHECKS, *CLIENT_CHECKS]}
    assert {check_of(case) for case in FAULTS} == ids


@pytest.mark.parametrize("id", FAULTS)
def test_the_check_catches_its_fault(results, id):
    result = results[id, True]
    assert result.verdict == "fail", result.reason
    assert re.search(FAULTS[id][0], result.expected), "\n".join([result.came, *result.frames])


def test_no_runtime_fault_is_caught_by_a_general_breakage(results):
    general = re.compile("the end of the connection|its timeout|one that raised")
    assert [case for case in runtime_faults.FAULTS if general.match(results[case, True].came)] == []


@pytest.mark.parametrize("case", LIBERTIES)
def test_the_check_demands_no_more_than_the_text(results, case):
    result = results[case, True]
    told = [result.reason, result.expected, result.came, *result.frames]
    assert result.verdict == LIBERTIES[case][0], "\n".join(told)


def test_the_client_passes_through_a_proxy_that_breaks_nothing(results):
    for result in (results[check.id, False] for check in CLIENT_CHECKS):
        assert result.verdict == "pass", "\n".join([result.expected, result.came, *result.frames])
