"""Rows and callers for tests of rules, which need no runtime."""

import arcp
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.policy import Permissions
from arcp.store.rows import JobRow, JobSpec, JobState

JOB_ID = "job_" + "0" * 26


def caller(name="alice", *, exposed=False, policy=None, **fields):
    permissions = Permissions(policy or arcp.Policy(), exposed=exposed)
    return Caller(principal=arcp.Principal(name), permissions=permissions, **fields)


def job(status="running", *, spec=None, state=None, **fields):
    defaults = {"principal": "alice", "session_id": "sess_first", "node": None, "due_at": None}
    return JobRow(
        id=JOB_ID,
        agent="echo@1",
        idempotency_key=None,
        fingerprint=None,
        created_at=0.0,
        status=status,
        spec=JobSpec(trace_id="1" * 32, ttl=60, **spec or {}),
        state=JobState(**state or {}),
        **defaults | fields,
    )


def verdict(rule, *arguments, **options):
    """`True` if the rule allows it, or else the class of its refusal."""
    try:
        rule(*arguments, **options)
    except arcp.ARCPError as error:
        return type(error)
    return True
