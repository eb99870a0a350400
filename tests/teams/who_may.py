"""The table of who may do what with whose job, for every way in."""

import asyncio

import arcp
from tests.support.waiting import until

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


async def stage(company):
    """A job of alice's with both questions open: its handle, the open one and the named one."""

    async def with_two_questions():
        info = await own.info()
        return info if len(info.questions) == 2 else None

    own = await company.submit(refund, "A-17")
    await own.send("a private word")
    info = await until(with_two_questions)
    (named,) = info.approvers
    (open,) = set(info.questions) - {named}
    return own, open, named


def expected(actions=ACTIONS):
    """By principal, the cells of those columns."""
    rows = {name: dict(zip(ACTIONS, cells, strict=True)) for name, *cells in ROWS}
    return {name: {one: row[one] == "yes" for one in actions} for name, row in rows.items()}
