"""Listing jobs and subscribing to them, within one principal."""

from datetime import timedelta

from arcp_conformance.check import Level, require, same
from arcp_conformance.frames import SEQUENCED, parse_time, ulid
from arcp_conformance.runtime.samples import LONG_SLEEP, LONG_TICKER
from arcp_conformance.runtime.target import Bench, check


@check("list.entries", Level.MUST, "v1.1 §6.6")
async def _(bench: Bench) -> None:
    """A running job is listed with its agent, status, lease, time and latest event"""
    session = await bench.session("list_jobs")
    job = await session.submit("ticker", LONG_TICKER, lease_request={"fs.read": ["/data/**"]})
    await job.logged(2)
    entries = [entry for entry in await session.listing() if entry["job_id"] == job.id]
    same("the number of entries for the job", len(entries), 1)
    entry = entries[0]
    missing = {"agent", "status", "lease", "created_at", "last_event_seq"} - entry.keys()
    require(not missing, "an entry with all its fields", f"none for {', '.join(sorted(missing))}")
    same("the status", entry["status"], "running")
    same("the agent", entry["agent"].partition("@")[0], "ticker")
    same("the lease", entry["lease"], job.accepted.get("payload.lease"))
    parse_time(entry["created_at"])
    # The text does not say where numbers start, nor whether this one is the job's or the session's.
    least, latest = min(2, job.events("log")[1].need("event_seq", int)), entry["last_event_seq"]
    require(latest >= least, f"a last_event_seq of {least} or more", latest)


@check("list.filter", Level.MUST, "v1.1 §6.6")
async def _(bench: Bench) -> None:
    """Filters by status and by agent hold"""
    session = await bench.session("list_jobs")
    finished = await session.run("ticker", {"n": 1, "delay": 0})
    asleep = await session.submit("sleep", LONG_SLEEP)
    ticking = await session.submit("ticker", LONG_TICKER)
    await ticking.logged(1)
    entries = await session.listing(filter={"status": ["running"], "agent": "ticker"})
    ours = {finished.id, asleep.id, ticking.id} & {entry["job_id"] for entry in entries}
    same("this check's jobs in the listing", sorted(ours), [ticking.id])


@check("list.pages", Level.MUST, "v1.1 §6.6")
async def _(bench: Bench) -> None:
    """A page holds no more than `limit`, and the cursor leads to each job once"""
    session = await bench.session("list_jobs")
    jobs = [await session.submit("sleep", LONG_SLEEP) for _ in range(3)]
    # Pages of two would take long over all that a busy runtime has ever done.
    since = parse_time(jobs[0].accepted.need("payload.accepted_at", str))
    after = (since - timedelta(seconds=1)).isoformat().replace("+00:00", "Z")
    # The text promises no stable cursor, and other checks' jobs come and go meanwhile.
    for _ in range(5):
        entries = await session.listing(limit=2, filter={"agent": "sleep", "created_after": after})
        counts = [[entry["job_id"] for entry in entries].count(job.id) for job in jobs]
        if counts == [1, 1, 1]:
            break
    longest = max(len(p.get("payload.jobs") or []) for p in session.wire.of_type("session.jobs"))
    require(longest <= 2, "at most 2 jobs on a page", longest)
    same("how often each job is listed", counts, [1, 1, 1])


@check("subscribe.live", Level.MUST, "v1.1 §7.6")
async def _(bench: Bench) -> None:
    """A subscriber gets the job's description, and only its new events"""
    owner, watcher = await bench.pair("subscribe")
    job = await owner.submit("ticker", LONG_TICKER, lease_request={"fs.read": ["/data/**"]})
    await job.logged(2)
    watched = await watcher.subscribe(job.id)
    watched.accepted.has("payload.job_id", job.id)
    watched.accepted.has("payload.current_status", "running")
    watched.accepted.has("payload.lease", job.accepted.get("payload.lease"))
    watched.accepted.need("payload.agent", str)
    await watched.logged(2)
    require(job.logs[0] not in watched.logs, "no history", watched.logs)


@check("subscribe.end", Level.ROBUST)
async def _(bench: Bench) -> None:
    """A subscriber gets the job's end"""
    owner, watcher = await bench.pair("subscribe")
    job = await owner.submit("sleep", LONG_SLEEP)
    watched = await watcher.subscribe(job.id)
    await owner.cancel(job.id)
    (await watched.end()).has("payload.final_status", (await job.end()).get("payload.final_status"))


@check("subscribe.history", Level.MUST, "v1.1 §7.6")
async def _(bench: Bench) -> None:
    """History starts after from_event_seq and joins the live events without gap or repeat"""
    owner, watcher = await bench.pair("subscribe")
    job = await owner.submit("ticker", LONG_TICKER)
    await job.logged(4)
    second = job.events("log")[1].need("event_seq", int)
    watched = await watcher.subscribe(job.id, history=True, from_event_seq=second)
    count = len(job.logs) + 1
    await watched.logged(count)
    await job.logged(count + 2)
    same("the subscriber's events", watched.logs[:count], job.logs[2 : count + 2])


@check("subscribe.own-sequence", Level.MUST, "v1.1 §7.6", "v1.1 §8.3")
async def _(bench: Bench) -> None:
    """Watched events take the subscriber's session id and event_seq"""
    owner, watcher = await bench.pair("subscribe")
    await watcher.run("ticker", {"n": 3, "delay": 0})
    job = await owner.submit("ticker", LONG_TICKER)
    await (await watcher.subscribe(job.id)).logged(2)
    for frame in watcher.wire.of_type(*SEQUENCED):
        frame.has("session_id", watcher.id)
    watcher.require_sequence()


@check("subscribe.unsubscribe", Level.MUST, "v1.1 §7.6")
async def _(bench: Bench) -> None:
    """job.unsubscribe stops the events"""
    owner, watcher = await bench.pair("subscribe")
    job = await owner.submit("ticker", LONG_TICKER)
    watched = await watcher.subscribe(job.id)
    await watched.logged(1)
    await watcher.send("job.unsubscribe", {"job_id": job.id})
    await watcher.settle()
    before = len(watched.logs)
    await job.logged(len(job.logs) + 3)
    await watcher.settle(0)
    same("the number of events after unsubscribing", len(watched.logs) - before, 0)


@check("subscribe.unknown-job", Level.MUST, "v1.1 §12")
async def _(bench: Bench) -> None:
    """Subscribing to an unknown job gets JOB_NOT_FOUND, or the refusal that hides a job"""
    session = await bench.session("subscribe")
    await session.refused_subscription(f"job_{ulid()}")
