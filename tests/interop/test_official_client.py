"""The official Python SDK's client, live, on our runtime."""

import asyncio
import json

import pytest

from arcp.runtime.sessions.compat import probe
from tests.support.waiting import soon

SCENARIOS = """
    handshake bad_token echo events unknown_agent agent_error cancel streamed_result listing
    live_subscription subscription_with_history resume_with_replay resume_of_a_running_job
    repeated_key conflicting_key ping ack close
""".split()  # noqa: SIM905


@pytest.fixture(scope="session")
def player(official):
    return official("official_scenarios.py")


@pytest.fixture(autouse=True)
def _time_to_listen(monkeypatch):
    """The client drops what comes before it listens, and a loaded machine may pause it for long."""
    monkeypatch.setattr(probe, "_PATIENCE", 20)


async def play(player, url, scenario, variant):
    print(url, scenario, variant, file=player.stdin, flush=True)
    failure = json.loads(await soon(asyncio.to_thread(player.stdout.readline), 90))
    assert failure is None, failure


@pytest.mark.parametrize("variant", ["plain", "budget"])
@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_it_passes(ours, player, scenario, variant):
    await play(player, ours.url, scenario, variant)


@pytest.mark.parametrize(
    "scenario",
    [
        "timeout",
        "refusal_among_other_jobs",
        "delegation_among_submits",
        "new_handle_after_a_resume",
        "whole_stream_during_a_replay",
        "large_inline_result",
        "refusal_just_before_another_submit",
        "other_refusals_among_jobs",
        "refusals_that_are_alone",
        "later_handles_on_one_job",
        "two_subscriptions_at_once",
        "result_over_its_frames",
        "small_budget",
        "subscription_while_paused",
    ],
)
async def test_it_survives_what_would_end_its_reading_or_its_other_jobs(ours, player, scenario):
    await play(player, ours.url, scenario, "plain")


async def test_it_subscribes_where_it_may_not_be_pinged(serve, player):
    await play(player, (await serve(strict=True)).url, "subscription_without_pings", "plain")


async def test_each_of_a_thousand_calls_gets_its_own_outcome(ours, player):
    await play(player, ours.url, "a_thousand_calls", "plain")


async def test_it_gets_text_as_thoughts_live_in_history_and_on_resume(ours, player):
    await play(player, ours.url, "text_as_thoughts", "plain")
