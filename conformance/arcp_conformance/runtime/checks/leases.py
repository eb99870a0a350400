"""Leases and their expiry, tried by the sample agent `probe`."""

from functools import partial

from arcp_conformance.check import Level, require, same
from arcp_conformance.frames import Json, parse_time, timestamp
from arcp_conformance.runtime.probing import (
    GRANTS,
    OPERATIONS,
    last_outcome,
    operation,
    require_not_retryable,
)
from arcp_conformance.runtime.session import Session
from arcp_conformance.runtime.target import Bench, check

_DENIED = "PERMISSION_DENIED"


async def _decides(session: Session, lease: Json, *cases: tuple[str, str, str]) -> None:
    for namespace, target, expected in cases:
        outcome = await last_outcome(session, lease, operation(namespace, target))
        same(f"{namespace} of {target} under {lease.get(namespace, 'no grant')}", outcome, expected)


@check("lease.not-expanded", Level.MUST, "v1.0 §7.1")
async def _(bench: Bench) -> None:
    """The effective lease is no wider than the request"""
    asked = {"fs.read": ["/data/a.txt"]}
    job = await (await bench.session()).submit("echo", {}, lease_request=asked)
    job.require_lease_within(asked)


@check("lease.enforced", Level.MUST, "v1.0 §9.3", "v1.0 §14", "v1.1 §9.1", "v1.1 §9.3")
async def _(bench: Bench) -> None:
    """An operation outside the lease gets PERMISSION_DENIED, and one inside is allowed"""
    await _decides(
        await bench.session(),
        {"fs.read": ["/data/**"], "tool.call": ["search"]},
        ("fs.read", "/data/a/b.txt", "ok"),
        ("fs.read", "/other/b.txt", _DENIED),
        ("fs.write", "/data/a/b.txt", _DENIED),
        ("net.fetch", "https://example.invalid/", _DENIED),
        ("tool.call", "delete", _DENIED),
        ("tool.call", "search", "ok"),
    )


@check("lease.anchored", Level.MUST, "v1.0 §9.2")
async def _(bench: Bench) -> None:
    """Patterns match whole targets"""
    await _decides(
        await bench.session(),
        {"fs.read": ["/data/**"], "tool.call": ["search"]},
        ("fs.read", "/data/a", "ok"),
        ("tool.call", "search", "ok"),
        ("fs.read", "/data-old/a", _DENIED),
        ("fs.read", "/copy/data/a", _DENIED),
        ("tool.call", "research", _DENIED),
        ("tool.call", "searches", _DENIED),
    )


@check("lease.one-segment", Level.MUST, "v1.0 §9.2")
async def _(bench: Bench) -> None:
    """`*` matches one segment only"""
    await _decides(
        await bench.session(),
        {"fs.read": ["/data/*"]},
        ("fs.read", "/data/a", "ok"),
        ("fs.read", "/data/a/b", _DENIED),
    )


@check("lease.canonical", Level.MUST, "v1.0 §14")
async def _(bench: Bench) -> None:
    """Paths and URLs are made canonical before they are matched"""
    await _decides(
        await bench.session(),
        {"fs.read": ["/data/**"], "net.fetch": ["https://example.invalid/open/**"]},
        ("fs.read", "/data/a", "ok"),
        ("fs.read", "/data/../other/a", _DENIED),
        ("net.fetch", "https://example.invalid/open/a", "ok"),
        ("net.fetch", "https://example.invalid/open/../closed", _DENIED),
        ("net.fetch", "https://example.invalid/open/%2e%2e/closed", _DENIED),
    )


@check("lease.model", Level.MUST, "v1.1 §9.7")
async def _(bench: Bench) -> None:
    """A model outside model.use gets PERMISSION_DENIED"""
    await _decides(
        await bench.session("model.use"),
        {"model.use": ["tier-fast/*"]},
        ("model.use", "tier-fast/small", "ok"),
        ("model.use", "tier-slow/large", _DENIED),
    )


@check("expiry.echoed", Level.MUST, "v1.1 §7.1")
async def _(bench: Bench) -> None:
    """job.accepted echoes expires_at"""
    session, asked = await bench.session("lease_expires_at"), timestamp(600)[:19] + "Z"
    job = await session.submit("echo", {}, lease_constraints={"expires_at": asked})
    echoed = job.accepted.need("payload.lease_constraints.expires_at", str)
    require(parse_time(echoed) <= parse_time(asked), f"an expiry no later than {asked}", echoed)


@check("expiry.past", Level.MUST, "v1.1 §9.5")
async def _(bench: Bench) -> None:
    """An expires_at in the past gets INVALID_REQUEST"""
    session = await bench.session("lease_expires_at")
    await session.request("echo", {}, lease_constraints={"expires_at": timestamp(-3600)})
    await session.refused("INVALID_REQUEST")


@check("expiry.not-utc", Level.MUST, "v1.1 §9.5")
async def _(bench: Bench) -> None:
    """An expires_at that is not a UTC time gets INVALID_REQUEST"""
    tomorrow = timestamp(86400)[:-1]
    for text in (f"{tomorrow}+02:00", tomorrow, "soon"):
        session = await bench.session("lease_expires_at")
        await session.request("echo", {}, lease_constraints={"expires_at": text})
        await session.refused("INVALID_REQUEST")


@check("expiry.enforced", Level.MUST, "v1.1 §9.5", "v1.1 §12", waits=True)
async def _(bench: Bench) -> None:
    """An operation after expires_at ends the job with LEASE_EXPIRED, even if the agent goes on"""
    session = await bench.session("lease_expires_at")

    def late(step: Json, seconds: float) -> Json:
        return {"steps": [{"sleep": seconds + 2}, step]}  # §14 allows a grace of about 1 s.

    jobs = [
        await session.submit_expiring("probe", partial(late, step), lease_request=GRANTS)
        for step in OPERATIONS
    ]
    for step, (job, _) in zip(OPERATIONS, jobs, strict=True):
        job.needs_grant({step["namespace"]: [step["target"]]})
        end = await job.end()
        require(end.type == "job.error", f"job.error after a late {step['namespace']}", str(end))
        (await job.fails("LEASE_EXPIRED", "error")).has("payload.retryable", False)
        require_not_retryable(job, "LEASE_EXPIRED")
