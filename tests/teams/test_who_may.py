"""Who may do what with whose job."""

import pytest

import arcp
from arcp import events
from tests.support.waiting import collect, soon
from tests.teams.company import company, ids
from tests.teams.who_may import expected, refund, stage

__all__ = ["company"]


async def allowed(action):
    try:
        await soon(action)
    except (arcp.PermissionDenied, arcp.JobNotFound):
        return False
    return True


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_who_may_do_what(company, dialect):
    await company.start(refund, durable=True)
    assert {name: await what_it_may(company, name, dialect) for name in expected()} == expected()


async def what_it_may(company, name, dialect):
    own, open, named = await stage(company)
    session = await company.connect(name, dialect=dialect)
    may = {"list": own.id in await ids(session)}
    try:
        job, follows = await session.subscribe(own.id), True
    except arcp.PermissionDenied:  # A client of its own could still send each request.
        job, follows = arcp.Job(session._exchange, own._feed, 1024), False
    may["input"] = await allowed(job.input())
    may["answer"] = await allowed(job.answer(open, "savings"))
    may["approve"] = await allowed(job.answer(named, True))
    may["send"] = await allowed(job.send("more"))
    may["cancel"] = await allowed(job.cancel())
    assert ((await own.info()).status == "cancelled") is may["cancel"]
    await own.cancel()
    seen = await collect(job.events()) if follows else []
    may["watch"] = any(isinstance(event, events.Log) for event in seen)
    may["values"] = "a private word" in repr(seen)
    may["rerun"] = await allowed(job.rerun())
    may["delete"] = await allowed(job.delete())
    assert (own.id in await ids(company.session)) is not may["delete"]
    return may
