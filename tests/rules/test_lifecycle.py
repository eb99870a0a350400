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


@pytest.mark.parametrize(
    ("status", "launched", "attempt", "retries", "streamed", "fate"),
    [
        ("pending", True, 0, 0, False, AfterLoss.STAY_QUEUED),
        ("pending", True, 3, 3, False, AfterLoss.STAY_QUEUED),
        ("running", False, 1, 0, False, AfterLoss.UNDO_ATTEMPT),
        ("running", False, 2, 1, False, AfterLoss.UNDO_ATTEMPT),
        ("running", True, 1, 0, False, AfterLoss.FAIL),
        ("running", True, 1, 1, False, AfterLoss.RETRY),
        ("running", True, 2, 1, False, AfterLoss.FAIL),
        ("running", True, 3, 3, False, AfterLoss.RETRY),
        ("running", True, 4, 3, False, AfterLoss.FAIL),
        ("running", True, 1, 3, True, AfterLoss.FAIL),
        ("input_required", True, 1, 0, False, AfterLoss.FAIL),
        ("input_required", True, 1, 1, False, AfterLoss.RETRY),
        ("input_required", True, 1, 1, True, AfterLoss.FAIL),
    ],
)
def test_what_a_lost_attempt_leads_to(status, launched, attempt, retries, streamed, fate):
    row = job(status, spec={"retries": retries}, state={"attempt": attempt, "streamed": streamed})
    assert lifecycle.after_loss(row, launched=launched) is fate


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
