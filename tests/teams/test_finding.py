"""Finding jobs by label, owner and lineage."""

import asyncio

import pytest

import arcp
from arcp.wire import features
from tests.durable.deployment import DELEGATES
from tests.support.waiting import soon, until
from tests.teams.company import company, ids

__all__ = ["company"]


async def work(fails: bool) -> None:
    if fails:
        raise arcp.InvalidRequest("it was asked to")


async def parent(_: None, ctx: arcp.Context) -> None:
    await (await ctx.delegate("work", False, labels={"order": "1", "part": "a"}))


async def ended(session, input=False, **labels):
    job = await session.submit("work", input, labels=labels)
    await until(lambda: has_ended(job))
    return job.id


async def has_ended(job):
    return (await job.info()).finished_at


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_jobs_are_found_by_label_owner_and_lineage(company, dialect):
    await company.start(work, parent)
    alice, bob = await company.connect(dialect=dialect), await company.connect("bob")
    watcher = await company.connect("watcher", dialect=dialect)
    one, two = await ended(alice, order="1", team="a"), await ended(alice, True, team="a")
    bobs = await ended(bob, order="1")
    root = await alice.submit("parent", lease=DELEGATES)
    await soon(root.result())
    (child,) = (await root.info()).children
    assert await ids(alice, labels={"order": "1"}) == [child, one]
    assert await ids(alice, labels={"order": "1"}, roots=True) == [one]
    assert await ids(alice, labels={"team": "a", "order": "1"}) == [one]
    assert await ids(alice, labels={"team": "a"}, status="error") == [two]
    assert await ids(alice, labels={"team": "a"}, agent="work@1") == [two, one]
    assert await ids(alice, labels={"team": "a"}, agent="parent") == []
    assert await ids(alice, roots=True) == [root.id, two, one]
    assert await ids(alice, principal="bob") == []
    assert await ids(watcher, labels={"order": "1"}) == [child, bobs, one]
    assert await ids(watcher, labels={"order": "1"}, principal="bob") == [bobs]
    assert (await (await watcher.subscribe(one)).info()).labels == {"order": "1", "team": "a"}


async def test_labels_stay_text(company):
    await company.start(work)
    texts = ["", "%", "_", "a", "A", "a ", "a=b", "'; DROP TABLE arcp_jobs --", "{in} ?", "é\n\x1b"]
    jobs = [await ended(company.session, **{"it's ?": text}) for text in texts]
    for text, id in zip(texts, jobs, strict=True):
        assert await ids(company.session, labels={"it's ?": text}) == [id]


async def test_a_long_listing_by_label_has_each_job_once(company):
    await company.start(work)
    session = company.session
    labels = [{"team": "a", "third": str(number % 3)} for number in range(750)]
    jobs = [
        job.id
        for job in await asyncio.gather(
            *(session.submit("work", False, labels=one) for one in labels)
        )
    ]
    assert await ids(session, labels={"team": "a"}) == jobs[::-1]
    assert await ids(session, labels={"team": "a", "third": "1"}) == jobs[1::3][::-1]


async def test_labels_go_with_their_job(company):
    await company.start(work, settings={"ttl": 5, "resume_window": 0})
    await ended(company.session, order="1")
    await company.session.close()
    company.clock.advance(60)
    assert await ids(await company.connect(), labels={"order": "1"}) == []

    async def are_gone():
        company.clock.advance(1)
        return not await company.node.store.database.rows("SELECT 1 FROM arcp_labels")

    await until(are_gone)


@pytest.mark.parametrize(
    ("labels", "problem"),
    [
        (["order=1"], "labels are a dict"),
        ({"": "1"}, "the label '' is no key"),
        ({"a=b": "1"}, "the label 'a=b' is no key"),
        ({"order ": "1"}, "the label 'order ' is no key"),
        ({"a\nb": "1"}, "is no key"),
        ({"k" * 129: "1"}, "is no key"),
        ({1: "1"}, "the label 1 is no key"),
        ({"order": 17}, "the label 'order' must be text, not 17"),
        ({"order": "\0"}, "the label 'order' holds a NUL"),
        ({"order": "\ud800"}, "half of a surrogate"),
        ({"order": "é" * 257}, "the label 'order' takes over 512 bytes"),
        (dict.fromkeys(map(str, range(33)), ""), "at most 32 labels"),
    ],
)
async def test_a_wrong_label_is_refused_by_name(serve, labels, problem):
    session = await (await serve()).connect()
    with pytest.raises(arcp.InvalidRequest, match=problem):
        await session.submit("echo", labels=labels)
    with pytest.raises(arcp.InvalidRequest, match=problem):
        await ids(session, labels=labels)


async def test_the_runtime_checks_labels_itself(serve):
    raw = await (await serve()).raw(features=[features.TEAMS, features.LIST_JOBS])
    await raw.send("job.submit", {"agent": "echo", "labels": {"order": "\0"}})
    assert "the label 'order'" in (await raw.read())["payload"]["message"]
    await raw.send("session.list_jobs", {"filter": {"labels": {"order": "\0"}}})
    assert "the label 'order'" in (await raw.read())["payload"]["message"]
