"""A job's states, deadlines and retries, as tables."""

from typing import get_args

import pytest

import arcp
from arcp.runtime.rules import lifecycle
from arcp.runtime.rules.lifecycle import AfterLoss
from arcp.values import Status
from tests.rules.values import job

STATES = ["pending", "running", "input_required", "success", "error", "cancelled", "timed_out"]
# A row is the state that the job is in, and its columns are the states above.
MOVES = {
    "pending":        ". x . . x x x",
    "running":        "x . x x x x x",
    "input_required": "x x . x x x x",
    "success":        ". . . . . . .",
    "error":          ". . . . . . .",
    "cancelled":      ". . . . . . .",
    "timed_out":      ". . . . . . .",
}  # fmt: skip


def test_the_table_has_every_state():
    assert set(STATES) == set(MOVES) == set(get_args(Status))


@pytest.mark.parametrize("wanted", STATES)
@pytest.mark.parametrize("current", STATES)
def test_each_pair_of_states(current, wanted):
    allowed = MOVES[current].split()[STATES.index(wanted)] == "x"
    assert (wanted in lifecycle.NEXT.get(current, ())) is allowed


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (arcp.Cancelled, "cancelled"),
        (arcp.Timeout, "timed_out"),
        (arcp.LeaseExpired, "error"),
        (arcp.InternalError, "error"),
    ],
)
def test_the_status_that_an_error_gives(error, status):
    assert lifecycle.status_after(error.code) == status


ONCE, RETRIES, DURABLE = {}, {"retries": 1}, {"retries": 1, "durable": True}
WAITS = {"waiting": ["answer"]}


@pytest.mark.parametrize(
    ("spec", "state", "after_a_stop", "after_a_crash"),
    [
        (ONCE, {}, "FAIL", "FAIL"),
        (ONCE, WAITS, "FAIL", "FAIL"),
        (RETRIES, {}, "RETRY", "RETRY"),
        (RETRIES, {"attempt": 2}, "FAIL", "FAIL"),
        (RETRIES, {"attempt": 2, "free": 1}, "RETRY", "RETRY"),
        (RETRIES, {"attempt": 2} | WAITS, "FREE_RETRY", "FREE_RETRY"),
        (RETRIES, {"attempt": 2, "bystander": True}, "FAIL", "FREE_RETRY"),
        (RETRIES, {"streamed": True}, "FAIL", "FAIL"),
        (RETRIES, {"streamed": True} | WAITS, "FREE_RETRY", "FREE_RETRY"),
        (DURABLE, {"streamed": True}, "FREE_RETRY", "RETRY"),
        (DURABLE, {"attempt": 2}, "FREE_RETRY", "FAIL"),
        (DURABLE, {"attempt": 2} | WAITS, "WAIT_ON", "WAIT_ON"),
        (DURABLE, {"resuming": True} | WAITS, "WAIT_ON", "RETRY"),
        ({"durable": True}, {}, "FREE_RETRY", "FAIL"),
    ],
)
def test_what_a_lost_attempt_leads_to(spec, state, after_a_stop, after_a_crash):
    row = job("running", spec=spec, state={"attempt": 1} | state)
    fates = [lifecycle.after_loss(row, launched=True, crashed=one).name for one in (False, True)]
    assert fates == [after_a_stop, after_a_crash]


@pytest.mark.parametrize(
    ("status", "wake_at", "state", "fate"),
    [
        ("pending", None, {}, AfterLoss.PUT_BACK),
        ("input_required", 5.0, WAITS, AfterLoss.PUT_BACK),
        ("running", None, {}, AfterLoss.UNDO_ATTEMPT),
        ("running", None, {"resuming": True} | WAITS, AfterLoss.WAIT_ON),
    ],
)
def test_an_attempt_whose_agent_never_started_costs_nothing(status, wake_at, state, fate):
    row = job(status, spec=DURABLE, state={"attempt": 9} | state)
    row.wake_at = wake_at
    assert lifecycle.after_loss(row, launched=False, crashed=True) is fate


@pytest.mark.parametrize(
    ("lease", "runtime", "deadline", "error"),
    [
        (10, None, 10, arcp.LeaseExpired),
        (None, 20, 20, arcp.Timeout),
        (10, 20, 10, arcp.LeaseExpired),
        (30, 20, 20, arcp.Timeout),
        (20, 20, 20, arcp.LeaseExpired),
    ],
)
def test_the_first_run_limit_ends_the_job(lease, runtime, deadline, error):
    spec = job(spec={"lease_deadline": lease, "runtime_deadline": runtime, "max_runtime": 5}).spec
    assert lifecycle.deadline_of(spec) == deadline
    assert type(lifecycle.deadline_error(spec)) is error


def test_a_job_without_run_limits_has_no_deadline():
    assert lifecycle.deadline_of(job().spec) is None
