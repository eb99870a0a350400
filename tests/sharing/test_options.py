"""How a priority and the caps are written, and what a wrong one is told."""

import sys

import pytest

import arcp
from arcp.runtime.rules import rates
from arcp.wire import features


def work(input):
    return input


@pytest.mark.parametrize(
    ("text", "count", "period"),
    [
        ("100/min", 100, 60),
        (" 5 / S ", 5, 1),
        ("3/10min", 3, 600),
        ("1_000 per 1.5 hours", 1000, 5400),
        ("2/day", 2, 86400),
    ],
)
def test_a_rate_reads_as_people_write_it(text, count, period):
    assert rates.parse(text, "work") == rates.Rate(count, period)


@pytest.mark.parametrize("rate", [100, "100", "0/min", "-1/s", "1.5/s", "1/0s", "5/month", ""])
def test_a_wrong_rate_is_refused_with_an_example(rate):
    with pytest.raises(arcp.InvalidRequest, match=r'rate of work is text like "100/min"'):
        arcp.Runtime().agent(rate=rate)(work)
    with pytest.raises(arcp.InvalidRequest, match="rate of program"):
        arcp.Runtime().command("program", [sys.executable], rate=rate)


@pytest.mark.parametrize("cap", [0, -1, 1.5, "2", True, 2**63])
def test_a_wrong_cap_is_refused_by_name(cap):
    with pytest.raises(arcp.InvalidRequest, match="concurrency of work must be a whole number"):
        arcp.Runtime().agent(concurrency=cap)(work)
    with pytest.raises(arcp.InvalidRequest, match="max_running must be a whole number"):
        arcp.Runtime(policy=arcp.Policy(max_running=cap))


async def test_a_wrong_priority_is_refused_by_the_client_and_by_the_runtime(serve):
    served = await serve()
    session, raw = await served.connect(), await served.raw(features=features.ALL)
    for priority in (1.5, "high", True, 2**53, -(2**53)):
        with pytest.raises(arcp.InvalidRequest, match="priority must be"):
            await session.submit("echo", priority=priority)
        refusal = await raw.submit("echo", priority=priority)
        assert refusal["payload"]["code"] == "INVALID_REQUEST"
        assert "priority" in refusal["payload"]["message"]
    assert await session.invoke("echo", 1, priority=-(2**53) + 1) == 1


async def test_a_repeat_with_another_priority_is_the_same_job(serve):
    session = await (await serve()).connect()
    job = await session.submit("echo", idempotency_key="once", priority=1)
    assert (await session.submit("echo", idempotency_key="once", priority=2)).id == job.id
