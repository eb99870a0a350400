"""Who may do what with whose agents, jobs and artifacts, as tables."""

import pytest

from arcp import ArtifactNotFound, JobExpired, JobNotFound, PermissionDenied, Policy
from arcp.runtime.rules import access
from arcp.runtime.rules.offers import Offer
from arcp.store.rows import ArtifactRow, CancelSignal, Tombstone
from tests.rules.values import JOB_ID, caller, job, verdict

NOW = 100.0
NO_FEATURES = frozenset()
# Everything in these tables is alice's.
CALLERS = {
    "owner": caller("alice"),
    "watcher": caller("bob", policy=Policy(watch="ali*")),
    "watcher of others": caller("bob", policy=Policy(watch="carol")),
    "stranger": caller("bob"),
}
JOBS = {
    "live": job(),
    "ended": job("success", finished_at=90, retain_until=NOW + 1),
    "expired": job("success", finished_at=90, retain_until=NOW),
    "swept": Tombstone(JOB_ID, "alice", None, None, finished_at=80, retain_until=90),
    "unknown": None,
}


@pytest.mark.parametrize(
    ("stored", "followed", "owner", "watcher", "others"),
    [
        ("live", False, True, True, JobNotFound),
        ("ended", False, True, True, JobNotFound),
        ("expired", False, JobExpired, JobNotFound, JobNotFound),
        ("expired", True, True, True, JobNotFound),
        ("swept", False, JobExpired, JobNotFound, JobNotFound),
        ("swept", True, JobExpired, JobNotFound, JobNotFound),
        ("unknown", False, JobNotFound, JobNotFound, JobNotFound),
    ],
)
def test_who_may_see_a_job(stored, followed, owner, watcher, others):
    assert [
        verdict(access.visible_job, who, JOB_ID, JOBS[stored], NOW, followed=followed)
        for who in CALLERS.values()
    ] == [owner, watcher, others, others]


@pytest.mark.parametrize(
    ("who", "listed"),
    [
        ("owner", {"alice"}),
        ("watcher", {"alice", "bob"}),
        ("watcher of others", {"bob", "carol"}),
        ("stranger", {"bob"}),
    ],
)
def test_whose_jobs_are_listed(who, listed):
    assert access.listed_principals(CALLERS[who], ["alice", "carol"]) == listed


@pytest.mark.parametrize(
    ("who", "jobs_session", "submitted", "expected"),
    [
        (caller(), "sess_first", False, True),
        (caller(session_id="sess_other"), "sess_first", False, True),
        (caller(session_id="sess_first", features=NO_FEATURES), "sess_first", False, True),
        (caller(session_id="sess_other", features=NO_FEATURES), "sess_first", True, True),
        (
            caller(session_id="sess_other", features=NO_FEATURES),
            "sess_first",
            False,
            PermissionDenied,
        ),
        (caller(features=NO_FEATURES), None, False, PermissionDenied),
        (CALLERS["watcher"], "sess_first", True, PermissionDenied),
        (caller("bob", session_id="sess_first"), "sess_first", True, JobNotFound),
    ],
)
def test_who_may_cancel_and_answer(who, jobs_session, submitted, expected):
    row = job(session_id=jobs_session)
    assert (
        verdict(access.require_control, who, row, CancelSignal(), submitted=submitted) is expected
    )


@pytest.mark.parametrize(
    ("agents", "expected"),
    [
        (None, True),
        ("survey", True),
        ("sur*", True),
        ("survey@2", True),
        ("survey@1", PermissionDenied),
        ("echo", PermissionDenied),
        ([], PermissionDenied),
    ],
)
def test_who_may_run_an_agent(agents, expected):
    who = caller(policy=Policy(agents=agents))
    assert verdict(access.require_run, who, Offer("survey", "2")) is expected


@pytest.mark.parametrize(
    ("who", "reads_upload", "reads_made", "releases"),
    [
        ("owner", True, True, True),
        ("watcher", False, True, ArtifactNotFound),
        ("watcher of others", False, False, ArtifactNotFound),
        ("stranger", False, False, ArtifactNotFound),
    ],
)
def test_who_may_read_and_release_an_artifact(who, reads_upload, reads_made, releases):
    upload = ArtifactRow("art_1", "alice", None, None, 1, None, None)
    made = ArtifactRow("art_2", "alice", JOB_ID, None, 1, None, None)
    assert access.may_read_artifact(CALLERS[who], upload) is reads_upload
    assert access.may_read_artifact(CALLERS[who], made) is reads_made
    assert verdict(access.require_release, CALLERS[who], made) is releases
