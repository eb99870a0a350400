"""Leases, their expiry and their budgets, tried by the sample agent `probe`."""

from arcp_conformance.check import Level, require, same
from arcp_conformance.frames import Json, parse_time, timestamp
from arcp_conformance.runtime.session import Session
from arcp_conformance.runtime.target import Bench, check

_DENIED = "PERMISSION_DENIED"
_READ = {"namespace": "fs.read", "target": "/data/a"}
_READ_LEASE = {"fs.read": ["/data/**"]}


async def _outcomes(session: Session, lease: Json, steps: list[Json]) -> list[str]:
    job = await session.submit("probe", {"steps": steps}, lease_request=lease)
    job.needs_grant(lease)
    return list((await job.value())["outcomes"])


async def _decides(session: Session, lease: Json, *cases: tuple[str, str, str]) -> None:
    steps = [{"namespace": namespace, "target": target} for namespace, target, _ in cases]
    outcomes = await _outcomes(session, lease, steps)
    for (namespace, target, expected), outcome in zip(cases, outcomes, strict=True):
        same(f"{namespace} of {target} under {lease.get(namespace, 'no grant')}", outcome, expected)


@check("lease.not-expanded", Level.MUST, "v1.0 §7.1")
async def _(bench: Bench) -> None:
    """The effective lease is no wider than the request"""
    asked = {"fs.read": ["/data/a.txt"]}
    job = await (await bench.session()).submit("echo", {}, lease_request=asked)
    granted = job.accepted.get("payload.lease") or {}
    within = all(set(granted[name]) <= set(asked.get(name, [])) for name in granted)
    require(within, f"a lease within {asked}", granted)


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
    session, tomorrow = await bench.session("lease_expires_at"), timestamp(86400)[:-1]
    for text in (f"{tomorrow}+02:00", tomorrow, "soon"):
        await session.request("echo", {}, lease_constraints={"expires_at": text})
        await session.refused("INVALID_REQUEST")


@check("expiry.enforced", Level.MUST, "v1.1 §9.5", "v1.1 §12", waits=True)
async def _(bench: Bench) -> None:
    """An operation after expires_at ends the job with LEASE_EXPIRED, not retryable"""
    session = await bench.session("lease_expires_at")
    # The agent keeps trying, which also outlasts the grace that §14 allows.
    input = {"steps": [_READ, {"sleep": 0.25}] * 120, "fatal": True}
    job, _ = await session.submit_expiring("probe", input, lease_request=_READ_LEASE)
    job.needs_grant(_READ_LEASE)
    (await job.fails("LEASE_EXPIRED", "error")).has("payload.retryable", False)


def _spend(amount: float, currency: str = "USD") -> Json:
    return {"spend": amount, "currency": currency}


@check("budget.echoed", Level.MUST, "v1.1 §7.1", "v1.1 §9.6")
async def _(bench: Bench) -> None:
    """job.accepted gives each budget counter as a number"""
    lease = {"cost.budget": ["USD:0.50", "credits:10"]}
    job = await (await bench.session("cost.budget")).submit("echo", {}, lease_request=lease)
    job.accepted.has("payload.budget", {"USD": 0.5, "credits": 10})


@check("budget.counted", Level.MUST, "v1.1 §9.6")
async def _(bench: Bench) -> None:
    """Costs count against their own currency, and any empty counter stops operations"""
    lease = _READ_LEASE | {"cost.budget": ["USD:1.00", "credits:10"]}
    steps = [_spend(0.75), _spend(5, "credits"), _READ, _spend(0.25), _READ]
    outcomes = await _outcomes(await bench.session("cost.budget"), lease, steps)
    same("a read with USD 0.25 left", outcomes[2], "ok")
    same("a read with USD 0 left", outcomes[4], "BUDGET_EXHAUSTED")


@check("budget.negative-cost", Level.MUST, "v1.1 §9.6")
async def _(bench: Bench) -> None:
    """A negative cost does not refill the budget"""
    lease = _READ_LEASE | {"cost.budget": ["USD:1.00"]}
    steps = [_spend(-5), _spend(1), _READ]
    outcomes = await _outcomes(await bench.session("cost.budget"), lease, steps)
    same("a read with USD 0 left", outcomes[2], "BUDGET_EXHAUSTED")


@check("budget.not-retryable", Level.MUST, "v1.1 §7.3", "v1.1 §12")
async def _(bench: Bench) -> None:
    """A job that ends for want of budget is an error, not retryable"""
    session = await bench.session("cost.budget")
    input = {"steps": [_spend(2), _READ], "fatal": True}
    lease = _READ_LEASE | {"cost.budget": ["USD:1.00"]}
    job = await session.submit("probe", input, lease_request=lease)
    job.needs_grant(lease)
    (await job.fails("BUDGET_EXHAUSTED", "error")).has("payload.retryable", False)


@check("budget.malformed", Level.MUST, "v1.1 §9.6", "v1.1 §12")
async def _(bench: Bench) -> None:
    """An amount outside the grammar gets INVALID_REQUEST"""
    session = await bench.session("cost.budget")
    for amount in ("5", "USD:", "USD:-1", "USD:NaN"):
        await session.request("echo", {}, lease_request={"cost.budget": [amount]})
        await session.refused("INVALID_REQUEST")
