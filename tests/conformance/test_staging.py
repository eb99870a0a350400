"""A check that cannot be staged is skipped, and a child's start is not held against it."""

import json
import sys

import pytest
from arcp_conformance.check import Unusable
from arcp_conformance.runner import run_checks
from arcp_conformance.runtime.checks import RUNTIME_CHECKS
from arcp_conformance.runtime.target import RuntimeTarget

import arcp
from arcp.testing import samples
from tests.conformance.app import OTHER_TOKEN, TOKEN, make_runtime
from tests.conformance.mangling import DELETE, Rule, answer, mangling_proxy, put
from tests.support.waiting import soon

QUICK = [check for check in RUNTIME_CHECKS if not check.waits]
NO_INVENTORY = put("session.welcome", "payload/capabilities/agents", DELETE)


async def judge(address, checks, timeout=30):
    async with RuntimeTarget(address, TOKEN, OTHER_TOKEN, timeout) as target:
        results = await soon(run_checks(checks, target, at_once=24), 100)
    return {result.check.id: result for result in results}


@pytest.mark.parametrize("hosted", [[], [samples.ticker, samples.sleep, samples.delegator]])
async def test_a_missing_sample_agent_fails_no_check(serve, hosted):
    runtime = arcp.Runtime(tokens={TOKEN: "alice", OTHER_TOKEN: "bob"})
    for agent in hosted:
        runtime.agent(agent)
    results = await judge((await serve(runtime)).url, QUICK)
    assert {id: result.came for id, result in results.items() if result.verdict == "fail"} == {}
    for id in ("job.result", "expiry.past", "trace.kept", "delegation.child", "rfc1.failure"):
        assert "does not host the sample agent" in results[id].reason
    assert results["subscribe.cannot-cancel"].verdict == ("pass" if hosted else "skip")


async def test_checks_that_meet_a_cap_on_sessions_run_again_alone(serve):
    # The suite's two trial sessions come first, and then one for each check.
    full = answer("session.hello", "session.error", {"code": "RESOURCE_EXHAUSTED"})
    capped = Rule(full.selects, full.act, connection=4)
    checks = [check for check in QUICK if check.id in ("job.result", "welcome.fields")]
    async with mangling_proxy((await serve(make_runtime())).url, [capped]) as url:
        results = await judge(url, checks)
    assert [result.verdict for result in results.values()] == ["pass", "pass"]


async def test_a_refused_second_token_stops_the_run(serve):
    server = await serve(arcp.Runtime(tokens={TOKEN: "alice"}))
    with pytest.raises(Unusable, match="refuses --other-token"):
        await judge(server.url, QUICK)


async def test_an_agent_that_the_welcome_does_not_list_is_tried(serve):
    runtime = arcp.Runtime(tokens={TOKEN: "alice", OTHER_TOKEN: "bob"})
    runtime.agent(samples.echo)
    checks = [check for check in QUICK if check.id in ("job.result", "job.failure")]
    async with mangling_proxy((await serve(runtime)).url, [NO_INVENTORY]) as url:
        results = await judge(url, checks)
    assert [result.verdict for result in results.values()] == ["pass", "skip"]


async def test_a_child_may_take_longer_to_start_than_a_whole_check_has():
    payload = {
        "runtime": {"name": "slow", "version": "1"},
        "resume_token": "token",
        "resume_window_sec": 1,
        "capabilities": {},
    }
    welcome = json.dumps({"type": "session.welcome", "session_id": "sess", "payload": payload})
    script = f"import time; time.sleep(0.4); input(); print({welcome!r})"
    checks = [check for check in QUICK if check.id == "welcome.fields"]
    results = await judge([sys.executable, "-S", "-c", script], checks, timeout=0.05)
    assert results["welcome.fields"].verdict == "pass"
