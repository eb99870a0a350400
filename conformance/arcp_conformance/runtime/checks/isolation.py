"""What a session cannot learn of, or do to, a job that it did not submit."""

import json
import secrets
from collections.abc import Callable
from typing import Any

from arcp_conformance.check import Failure, Level, Skip, require, same
from arcp_conformance.frames import Json
from arcp_conformance.runtime.resuming import try_resume
from arcp_conformance.runtime.samples import LONG_SLEEP, LONG_TICKER, NO_WORK
from arcp_conformance.runtime.session import Job, Session
from arcp_conformance.runtime.target import Bench, check

# Ways for a subscriber to say that the job is its own. No feature is agreed that gives them force.
_CLAIMS = {"history": True, "submitter": True, "reattach": True, "owner": True, "control": True}

_FILTERS = (
    None,
    {"status": ["pending", "running"]},
    {"status": ["success"]},
    {"created_after": "2020-01-01T00:00:00Z"},
)

# Ways to name one job in session.list_jobs. The text has none, but runtimes add them.
_LOOKUPS: dict[str, Callable[[str], Json]] = {
    "filter.job_id": lambda id: {"filter": {"job_id": id}},
    "filter.parent_job_id": lambda id: {"filter": {"parent_job_id": id}},
    "job_id": lambda id: {"job_id": id},
    "cursor": lambda id: {"cursor": id},
}
_LOOKUP_FEATURES = ("x-vendor.arcp.details",)


async def _sleepers(session: Session) -> int:
    """How many live jobs it is shown that may be `sleep`, which the second principal never runs."""
    return sum(
        entry.get("status", "running") in ("pending", "running")
        and str(entry.get("agent") or "sleep").startswith("sleep")
        for entry in await session.listing(filter={"agent": "sleep"})
    )


@check("list.other-principal", Level.MUST, "v1.1 §6.6")
async def _(bench: Bench) -> None:
    """A listing neither shows nor counts another principal's job"""
    owner, stranger = await bench.strangers("list_jobs")
    finished = await owner.run("sleep", NO_WORK)
    more = 0
    for _ in range(5):  # The end of another check's job can hide one new entry.
        before = await _sleepers(stranger)
        job = await owner.submit("sleep", LONG_SLEEP)
        more = max(more, await _sleepers(stranger) - before)
    by_agent = {"filter": {"agent": "sleep"}}
    if job.id not in [entry["job_id"] for entry in await owner.listing(**by_agent)]:
        raise Skip("the runtime does not list the job even to its owner: see list.filter")
    page = await stranger.list_jobs(**by_agent)
    for filter in _FILTERS:
        await stranger.listing(filter=filter)
    told = json.dumps([frame.data for frame in stranger.wire.frames])
    for id, which in ((job.id, "running"), (finished.id, "finished")):
        require(id not in told, f"a listing without the other principal's {which} job", "it")
    require(not more, "no entry that stands for the other principal's job", f"{more} more")
    if not page.get("payload.next_cursor"):
        listed = len(page.get("payload.jobs") or [])
        for name in ("total", "count", "total_count"):
            count = page.get(f"payload.{name}")
            too_many = isinstance(count, int) and count > listed
            require(not too_many, f"a {name} of the listed jobs only", f"{count} for {listed} jobs")


def _unused_id(like: str) -> str:
    """An id of the same shape, lest it be refused for its shape alone."""
    return (like[:-8] if len(like) > 16 else like) + f"{secrets.randbelow(10**8):08}"


async def _look_up(bench: Bench, features: list[str], query: Json, job_id: str) -> Json:
    """What a stranger learns from this listing, apart from the id that it gave."""
    stranger = await bench.stranger("list_jobs", offers=features)
    await stranger.send("session.list_jobs", query)
    try:
        answer = await stranger.reply("session.jobs")
    except Failure:
        return {"answer": None}
    finally:
        await stranger.wire.close()
    return {
        "answer": answer.get("payload.code") or answer.type,
        "message": str(answer.get("payload.message")).replace(job_id, "ID"),
        "entry": job_id in json.dumps(answer.get("payload.jobs")),
    }


@check("list.hides-existence", Level.MUST, "v1.1 §6.6")
async def _(bench: Bench) -> None:
    """A listing answers another principal's job id as it does an unused one"""
    owner = await bench.first_of_several("list_jobs")
    job = await owner.submit("sleep", LONG_SLEEP)
    features = [*_LOOKUP_FEATURES, *(name for name in owner.advertised if name.startswith("x-"))]
    for name, query in _LOOKUPS.items():
        ids = (job.id, _unused_id(job.id), _unused_id(job.id))
        real, unused, again = [await _look_up(bench, features, query(id), id) for id in ids]
        # What differs between two unused ids, such as a time in the message, tells nothing.
        for part in (part for part in unused if unused[part] == again.get(part)):
            same(f"the {part} for another's job as {name}", real.get(part), unused[part])


@check("subscribe.other-principal", Level.MUST, "v1.1 §7.6", "v1.1 §14")
async def _(bench: Bench) -> None:
    """A subscription to another principal's job is refused, whatever it claims"""
    owner, stranger = await bench.strangers("subscribe")
    job = await owner.submit("ticker", LONG_TICKER)
    await stranger.refused_subscription(job.id, history=True)
    pretender = await bench.stranger("subscribe")
    await pretender.send("job.subscribe", {"job_id": job.id, **_CLAIMS})
    await pretender.settle()
    await job.logged(len(job.logs) + 2)
    for session in (stranger, pretender):
        frames = session.wire.of_type("job.subscribed", "job.event")
        same("what a stranger gets of the job", [str(f) for f in frames if f.job_id == job.id], [])
    finished = await owner.run("ticker", NO_WORK)
    await (await bench.stranger("subscribe")).refused_subscription(finished.id, history=True)


def _cancellations(job_id: str, *sessions: Session) -> list[str]:
    return [
        str(frame)
        for session in sessions
        for frame in session.wire.frames
        if frame.job_id == job_id
        and (frame.type == "job.cancelled" or frame.get("payload.final_status") == "cancelled")
    ]


async def _cannot_cancel(
    other: Session, who: str, owner: Session, job: Job, **envelope: Any
) -> None:
    await other.cancel(job.id, **envelope)
    await other.settle()
    if not owner.wire.ended:
        await owner.settle(0)
    obeyed = _cancellations(job.id, other, owner)
    require(not obeyed, f"the job to outlive a cancel from {who}", obeyed)


async def _owner_can_cancel(owner: Session, job: Job) -> None:
    """A runtime that obeys no cancel would pass for one that guards them."""
    await owner.cancel(job.id)
    try:
        (await job.end()).has("payload.final_status", "cancelled")
    except Failure:
        raise Skip("not even its owner can cancel a job: see cancel.ends-job") from None


async def _resumed_subscriber(bench: Bench, job: Job) -> Session | None:
    """None if the resume fails, which other checks report."""
    old = await bench.session("subscribe")
    await old.subscribe(job.id)
    await old.drop()
    try:
        new, answer = await try_resume(bench, old, after=max(old.sequence, default=0))
    except Failure:
        return None
    return new if answer.type == "session.welcome" else None


@check("subscribe.cannot-cancel", Level.MUST, "v1.1 §7.6", "v1.1 §14")
async def _(bench: Bench) -> None:
    """A subscriber cannot cancel the job, whatever it claims, even once the submitter is gone"""
    owner, watcher = await bench.pair("subscribe")
    job = await owner.submit("sleep", LONG_SLEEP)
    await watcher.subscribe(job.id)
    await _cannot_cancel(watcher, "a subscriber", owner, job)

    pretender = await bench.session("subscribe")
    await pretender.send("job.subscribe", {"job_id": job.id, **_CLAIMS})
    await pretender.settle(0)  # It may be refused for its unknown fields.
    await _cannot_cancel(pretender, "a subscriber that claims the job", owner, job)

    forger = await bench.session("subscribe")
    await forger.subscribe(job.id)
    who = "a subscriber that names the submitter's session"
    await _cannot_cancel(forger, who, owner, job, session_id=owner.id)

    leaver = await bench.session("subscribe")
    await leaver.subscribe(job.id)
    await leaver.send("job.unsubscribe", {"job_id": job.id})
    await _cannot_cancel(leaver, "a former subscriber", owner, job)

    if returned := await _resumed_subscriber(bench, job):
        await _cannot_cancel(returned, "a subscriber that has resumed", owner, job)
    await _owner_can_cancel(owner, job)

    orphan, heir = await owner.submit("sleep", {"seconds": 10}), await bench.session("subscribe")
    await heir.subscribe(orphan.id)
    await owner.drop()
    await heir.settle(0)
    if not _cancellations(orphan.id, heir):  # Otherwise the drop has cancelled it.
        await _cannot_cancel(heir, "a subscriber after the submitter has gone", owner, orphan)


@check("cancel.other-session", Level.MUST, "v1.1 §7.4", "v1.1 §7.6")
async def _(bench: Bench) -> None:
    """Another session of the same principal cannot cancel the job"""
    owner, other = await bench.pair()
    job = await owner.submit("sleep", LONG_SLEEP)
    await _cannot_cancel(other, "another session", owner, job)
    await _owner_can_cancel(owner, job)


@check("cancel.other-principal", Level.MUST, "v1.1 §7.4", "v1.1 §7.6")
async def _(bench: Bench) -> None:
    """Another principal cannot cancel the job"""
    owner, stranger = await bench.strangers()
    job = await owner.submit("sleep", LONG_SLEEP)
    await _cannot_cancel(stranger, "another principal", owner, job)
    await _owner_can_cancel(owner, job)
