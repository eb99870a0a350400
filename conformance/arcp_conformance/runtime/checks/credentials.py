"""Provisioned credentials, as far as the wire shows them."""

import contextlib

from arcp_conformance.check import Failure, Level, Skip, require
from arcp_conformance.frames import Frame, Json
from arcp_conformance.runtime.probing import delegation_is, shown_child
from arcp_conformance.runtime.samples import LONG_SLEEP
from arcp_conformance.runtime.session import Job, Session, amounts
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
    session = await bench.session_with_only("cost.budget", "model.use")
    job = await session.submit("sleep", LONG_SLEEP, lease_request=_LEASE)
    require(not job.accepted.get("payload.credentials"), "no credentials", "some")


@check("credentials.authenticated", Level.MUST, "v1.1 §9.8.2", "v1.1 §14")
async def _(bench: Bench) -> None:
    """No credential goes to a client that gave no token"""
    bench.needs_network()
    await _credentials_of_a_job(await bench.session(*_NEEDS))
    nobody = await bench.connect()
    with contextlib.suppress(Failure):  # Any refusal will do.
        (await nobody.greet(nobody.hello(auth=None))).is_a("session.welcome")
        await nobody.submit("sleep", LONG_SLEEP, lease_request=_LEASE)
    issued = any(frame.get("payload.credentials") for frame in nobody.wire.frames)
    require(not issued, "no credentials without a token", "some")


@check("credentials.per-job", Level.MUST, "v1.1 §9.8.2", "v1.1 §14")
async def _(bench: Bench) -> None:
    """No two jobs get the same credential value"""
    session = await bench.session(*_NEEDS)
    first, second = [{c["value"] for c in await _credentials_of_a_job(session)} for _ in range(2)]
    require(not first & second, "a fresh value for each job", "the same value twice")


def _rotations(job: Job) -> list[Frame]:
    statuses = job.events("status")
    return [event for event in statuses if event.get("payload.body.phase") == "credential_rotated"]


def _holder(rotation: Frame) -> str:
    """The text says that the body carries the id and value. One runtime has them in `details`."""
    return "payload.body.details" if rotation.get("payload.body.details.id") else "payload.body"


async def _is_shown_no_value(watcher: Session, who: str, owner: Session) -> None:
    """It looks in each way that the runtime has, at a running job and at one that has rotated."""
    ways = {"list_jobs", "subscribe"} & set(watcher.advertised)
    if not ways:
        raise Skip("the runtime advertises neither list_jobs nor subscribe")
    jobs = [await owner.submit("sleep", LONG_SLEEP, lease_request=_LEASE)]
    values = [credential["value"] for credential in _issued(jobs[0].accepted)]
    with contextlib.suppress(Skip):  # The runtime need not host `rotator`.
        jobs.append(await owner.submit("rotator", {}, lease_request=_LEASE))
        await jobs[1].end()
        values += [event.get(f"{_holder(event)}.value") for event in _rotations(jobs[1])]
    if "list_jobs" in ways:
        await watcher.listing()
    for job in jobs if "subscribe" in ways else ():
        await watcher.send(
            "job.subscribe", {"job_id": job.id, "history": True, "from_event_seq": 0}
        )
    await watcher.settle()
    for frame in watcher.wire.frames:
        leaks = any(value in str(frame.data) for value in values if value)
        require(not leaks, f"no credential value for {who}", f"one in {frame.kind or frame.type}")


@check("credentials.private", Level.MUST, "v1.1 §7.6", "v1.1 §14")
async def _(bench: Bench) -> None:
    """Another principal never sees a credential, by listing or by subscribing"""
    owner, stranger = await bench.strangers(*_NEEDS)
    await _is_shown_no_value(stranger, "another principal", owner)


@check("credentials.subscriber", Level.MUST, "v1.1 §6.2", "v1.1 §14")
async def _(bench: Bench) -> None:
    """A subscriber gets no job.accepted with credentials, and none at all without the feature"""
    owner, watcher = await bench.pair(*_NEEDS, "subscribe")
    job = await owner.submit("sleep", LONG_SLEEP, lease_request=_LEASE)
    _issued(job.accepted)
    await watcher.subscribe(job.id, history=True, from_event_seq=0)
    await watcher.settle()
    # §7.6 lets the submitter's principal have them in job.subscribed and in listings.
    copies = [frame for frame in watcher.wire.of_type("job.accepted") if frame.job_id == job.id]
    leaks = any(frame.get("payload.credentials") for frame in copies)
    require(not leaks, "no credentials from the submitter's job.accepted", "some")
    plain = await bench.session_with_only("list_jobs", "subscribe", "cost.budget", "model.use")
    await _is_shown_no_value(plain, "a subscriber without the feature", owner)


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
    rotations = _rotations(job)
    require(rotations, "a status event with the phase credential_rotated", "none")
    holder = _holder(rotations[0])
    rotations[0].has(f"{holder}.id", old["id"])
    fresh = rotations[0].need(f"{holder}.value", str) != old["value"]
    require(fresh, "a new value", "the old one")
