"""Trying a lease, through the sample agents `probe` and `delegator`."""

from typing import Any

from arcp_conformance.check import Skip, require, same
from arcp_conformance.frames import Frame, Json
from arcp_conformance.runtime.session import Job, Session


def operation(namespace: str, target: str) -> Json:
    return {"namespace": namespace, "target": target}


READ = operation("fs.read", "/data/a")
READ_LEASE = {"fs.read": ["/data/**"]}
OPERATIONS = (
    READ,
    operation("fs.write", "/data/a"),
    operation("net.fetch", "https://example.invalid/a"),
    operation("tool.call", "search"),
)
GRANTS = {step["namespace"]: [step["target"]] for step in OPERATIONS}


def require_not_retryable(job: Job, code: str) -> None:
    """In whichever of its events the job reports this error."""
    for event in job.events("tool_result"):
        if event.get("payload.body.error.code") == code:
            retryable = event.get("payload.body.error.retryable")
            require(not retryable, f"a tool_result's {code} not to be retryable", retryable)


async def last_outcome(session: Session, lease: Json, *steps: Json) -> str:
    """How the last step goes: "ok", or an error's code. A runtime may end the job with it."""
    job = await session.submit("probe", {"steps": steps}, lease_request=lease)
    job.needs_grant(lease)
    return await job.error_code() or str((await job.value())["outcomes"][-1])


async def delegate(session: Session, lease: Json, input: Json, **fields: Any) -> tuple[Job, str]:
    """Run a parent with this lease. Returns it and the outcome of its delegation."""
    await session.needs_agent("delegator")
    child = "probe" if "steps" in input else "echo"
    await session.needs_agent(child)
    lease = {"agent.delegate": ["echo", "probe"]} | lease
    parent = await session.submit("delegator", input, lease_request=lease, **fields)
    parent.needs_grant(lease)
    return parent, await parent.error_code() or str((await parent.value())["outcome"])


async def delegation_is(
    expected: str, session: Session, lease: Json, input: Json, **fields: Any
) -> Job:
    parent, outcome = await delegate(session, lease, input, **fields)
    same(f"delegating {input} under {lease}", outcome, expected)
    return parent


def children(session: Session, parent: Job) -> list[Frame]:
    acceptances = session.wire.of_type("job.accepted")
    return [frame for frame in acceptances if frame.get("payload.parent_job_id") == parent.id]


def shown_child(session: Session, parent: Job) -> Frame:
    """The child's job.accepted, which only v1.0 has a runtime send."""
    if not children(session, parent):
        raise Skip("the runtime shows no job.accepted for a child: see delegation.child")
    return children(session, parent)[0]
