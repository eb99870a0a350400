"""Where a job runs, as tables."""

import pytest

from arcp.runtime.rules import placement

IDLE = {
    "has_agent": True,
    "is_capped": False,
    "free_slots": 1,
    "jobs_queued": False,
    "draining": False,
    "shared_store": False,
    "is_child": False,
}


@pytest.mark.parametrize(
    ("changes", "here"),
    [
        ({}, True),
        ({"shared_store": True}, True),
        ({"has_agent": False}, False),
        ({"has_agent": False, "is_child": True}, False),
        ({"free_slots": 0}, False),
        ({"free_slots": 0, "is_child": True}, False),
        ({"jobs_queued": True}, False),
        ({"jobs_queued": True, "is_child": True}, False),
        ({"jobs_queued": True, "draining": True, "is_child": True}, True),
        ({"is_capped": True}, False),
        ({"is_capped": True, "draining": True, "is_child": True}, False),
        ({"draining": True, "is_child": True}, True),
        ({"draining": True, "shared_store": True}, False),
        ({"draining": True, "shared_store": True, "is_child": True}, False),
    ],
    ids=str,
)
def test_whether_a_new_job_starts_here(changes, here):
    assert placement.starts_here(**IDLE | changes) is here


@pytest.mark.parametrize(
    ("shared_store", "is_child", "accepted"),
    [(False, False, False), (False, True, True), (True, False, True), (True, True, True)],
)
def test_whether_a_draining_node_accepts_work(shared_store, is_child, accepted):
    assert (
        placement.accepts_while_draining(shared_store=shared_store, is_child=is_child) is accepted
    )
