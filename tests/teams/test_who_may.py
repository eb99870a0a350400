"""Who may do what with whose job."""

import asyncio

import pytest

import arcp
from arcp import events
from tests.support.waiting import collect, soon, until
from tests.teams.company import company, ids

__all__ = ["company"]

# The job is alice's. One question names nobody, and the other names the approver.
TABLE = """
            list  watch  values  input  answer  approve  send  cancel  rerun  delete
alice       yes   yes    yes     yes    yes     no       yes   yes     yes    yes
approver    yes   no     no      yes    no      yes      no    no      no     no
watcher     yes   yes    no      no     no      no       no    no      no     no
inspector   yes   yes    yes     yes    no      no       no    no      no     no
answerer    yes   no     no      no     yes     no       no    no      no     no
canceller   yes   no     no      no     no      no       no    yes     no     no
operator    yes   yes    yes     yes    yes     no       no    yes     no     no
elsewhere   no    no     no      no     no      no       no    no      no     no
stranger    no    no     no      no     no      no       no    no      no     no
"""
ACTIONS, *ROWS = (line.split() for line in TABLE.strip().splitlines())


async def refund(order: str, ctx: arcp.Context) -> None:
    await ctx.log("a line of the log")
    await ctx.receive()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(ctx.ask("Which account?"))
        tasks.create_task(ctx.ask("Refund?", bool, approvers=["approver"]))
    await ctx.ask("Anything else?")


async def allowed(action):
    try:
        await soon(action)
    except (arcp.PermissionDenied, arcp.JobNotFound):
        return False
    return True


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_who_may_do_what(company, dialect):
    await company.start(refund, durable=True)
    found = {name: await what_it_may(company, name, dialect) for name, *_ in ROWS}
    assert found == {
        name: {action: cell == "yes" for action, cell in zip(ACTIONS, cells, strict=True)}
        for name, *cells in ROWS
    }


async def what_it_may(company, name, dialect):
    own = await company.submit(refund, "A-17")
    await own.send("a private word")
    info = await until(lambda: with_two_questions(own))
    (named,) = info.approvers
    (open,) = set(info.questions) - {named}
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


async def with_two_questions(job):
    info = await job.info()
    return info if len(info.questions) == 2 else None
