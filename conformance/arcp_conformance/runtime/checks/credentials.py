"""Provisioned credentials, as far as the wire shows them."""

from arcp_conformance.check import Level, Skip, require
from arcp_conformance.frames import Frame, Json
from arcp_conformance.runtime.probing import delegation_is, shown_child
from arcp_conformance.runtime.samples import LONG_SLEEP
from arcp_conformance.runtime.session import Session, amounts
from arcp_conformance.runtime.target import Bench, check

_NEEDS = ("provisioned_credentials", "cost.budget", "model.use")
_LEASE = {"cost.budget": ["USD:1.00"], "model.use": ["tier-fast/*"]}


def _issued(accepted: Frame) -> list[Json]:
    if not accepted.get("payload.credentials"):
        raise Skip("the runtime issued no credential for this lease")
    return accepted.need("payload.credentials", list)


async def _credentials_of_a_job(session: Session) -> list[Json]:
    return _issued((await session.submit("sleep", LONG_SLEEP, lease_request=_LEASE)).accepted)


@check("credentials.fields", Level.MUST, "v1.1 §9.8.1", "v1.1 §9.8.2")
async def _(bench: Bench) -> None:
    """Credentials come with job.accepted and have their required fields"""
    for credential in await _credentials_of_a_job(await bench.session(*_NEEDS)):
        for name in ("id", "scheme", "value", "endpoint"):
            require(isinstance(credential.get(name), str), f"a credential's {name}", "none")


@check("credentials.negotiated", Level.MUST, "v1.1 §6.2")
async def _(bench: Bench) -> None:
    """No credential goes to a client that did not offer the feature"""
    await _credentials_of_a_job(await bench.session(*_NEEDS))
    session = await bench.connect(features=("cost.budget", "model.use"))
    (await session.greet(session.hello())).is_a("session.welcome")
    job = await session.submit("sleep", LONG_SLEEP, lease_request=_LEASE)
    require(not job.accepted.get("payload.credentials"), "no credentials", "some")


@check("credentials.per-job", Level.MUST, "v1.1 §9.8.2", "v1.1 §14")
async def _(bench: Bench) -> None:
    """No two jobs get the same credential value"""
    session = await bench.session(*_NEEDS)
    first, second = [{c["value"] for c in await _credentials_of_a_job(session)} for _ in range(2)]
    require(not first & second, "a fresh value for each job", "the same value twice")


@check("credentials.private", Level.MUST, "v1.1 §7.6", "v1.1 §14")
async def _(bench: Bench) -> None:
    """Another principal never sees a credential, by listing or by subscribing"""
    owner, stranger = await bench.strangers(*_NEEDS, "list_jobs", "subscribe")
    job = await owner.submit("sleep", LONG_SLEEP, lease_request=_LEASE)
    values = [credential["value"] for credential in _issued(job.accepted)]
    await stranger.listing()
    await stranger.send("job.subscribe", {"job_id": job.id, "history": True})
    await stranger.settle()
    for frame in stranger.wire.frames:
        leaks = any(value in str(frame.data) for value in values)
        require(not leaks, "no credential value", f"one in {frame.type}")


@check("credentials.child", Level.MUST, "v1.1 §9.8.2")
async def _(bench: Bench) -> None:
    """A child's credential is its own, and is constrained to the child's lease"""
    lease = {"cost.budget": ["USD:0.25"], "model.use": ["tier-fast/small"]}
    session = await bench.session(*_NEEDS)
    parent = await delegation_is("ok", session, _LEASE, {"lease": lease})
    inherited = {credential["value"] for credential in _issued(parent.accepted)}
    for credential in _issued(shown_child(session, parent)):
        require(credential["value"] not in inherited, "a value of the child's own", "the parent's")
        limits = credential.get("constraints") or {}
        models = set(limits.get("model.use") or []) <= set(lease["model.use"])
        caps = amounts(limits.get("cost.budget")).values()
        require(models and sum(caps) <= 0.25, f"constraints within {lease}", limits)


@check("credentials.rotation", Level.MUST, "v1.1 §9.8.2")
async def _(bench: Bench) -> None:
    """A rotation is announced by a status event with the id and the new value"""
    job = await (await bench.session(*_NEEDS)).submit("rotator", {}, lease_request=_LEASE)
    old = _issued(job.accepted)[0]
    await job.value()
    rotations = [
        event
        for event in job.events("status")
        if event.get("payload.body.phase") == "credential_rotated"
    ]
    require(rotations, "a status event with the phase credential_rotated", "none")
    # The text says that the body carries the two, and one runtime has them in its `details`.
    holder = (
        "payload.body.details" if rotations[0].get("payload.body.details.id") else "payload.body"
    )
    rotations[0].has(f"{holder}.id", old["id"])
    fresh = rotations[0].need(f"{holder}.value", str) != old["value"]
    require(fresh, "a new value", "the old one")
