"""The client's waits begin and end in `pending.py`, so that one file shows that nothing hangs."""

import ast
import asyncio
from pathlib import Path

import pytest

import arcp
from arcp.client import pending
from arcp.client.pending import Feed, PendingTable, Request, Watch
from arcp.wire import messages as m
from tests.support.waiting import soon

TABLE = Path(pending.__file__)
FUTURES = {"create_future", "Future"}
QUEUES = {"Queue", "LifoQueue", "PriorityQueue"}
LOCKS = {"Event", "Condition", "Barrier", "Lock", "Semaphore", "BoundedSemaphore"}
ENDS_A_WAIT = {"settle", "resolve", "set_result", "set_exception"}


def waits_in(source):
    """Each call that makes or ends a wait, and each write of an outcome."""
    called, written = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call):
            callee = node.func.value if isinstance(node.func, ast.Subscript) else node.func
            called.add(ast.unparse(callee).rpartition(".")[2])
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            written.add(node.attr)
    return (called & (FUTURES | QUEUES | LOCKS | ENDS_A_WAIT)) | (written & {"outcome"})


def test_only_the_table_makes_or_ends_a_wait():
    found = {path: waits_in(path.read_text()) for path in TABLE.parent.rglob("*.py")}
    assert {path: names for path, names in found.items() if names} == {
        TABLE: {"create_future", "outcome", "resolve", "set_result", "settle"},
        TABLE.with_name("spool.py"): {"Lock"},  # Threads take turns at a file, not at the runtime.
    }


@pytest.mark.parametrize(
    "source",
    ["asyncio.Event()", "Future[int]()", "self._loop.create_future()", "feed.outcome, x = 1, 2"],
)
def test_the_search_finds_a_wait(source):
    assert waits_in(source)


def new_request(id):
    return Request(id, m.ListNodes(), 30, None, None, None)


def new_feed():
    return Feed(submitted=True, keeps_events=True, position=0)


async def test_a_request_that_was_given_up_takes_its_own_late_reply():
    table, first, second = PendingTable(), new_request("first"), new_request("second")
    for request in (second, first):
        table.add(request)
    for request in (first, second):
        table.mark_sent(request, None)
    table.give_up(first, arcp.Cancelled())
    assert table.waiting() == [second]
    assert table.oldest_unanswered((m.ListNodes,)) is first
    table.remove(first, m.Nodes([]))
    assert isinstance(first.outcome, arcp.Cancelled)
    assert list(table.unanswered()) == [second]


async def test_what_is_added_after_the_drain_ends_at_once():
    table, request, feed = PendingTable(), new_request("late"), new_feed()
    table.drain(arcp.Unavailable("closed"))
    table.add(request)
    table.add_feed("job", feed, Watch)
    await soon(asyncio.gather(request.change(), feed.change()))
    assert [type(entry.outcome) for entry in (request, feed)] == [arcp.Unavailable] * 2
    assert len(table) == 0


async def test_a_job_with_the_id_of_a_request_fails_alone():
    table, request, feed = PendingTable(), new_request("same"), new_feed()
    table.add(request)
    table.add_feed("same", feed, Watch)
    assert isinstance(feed.outcome, arcp.InternalError)
    assert (table.waiting(), table.watches()) == ([request], [])
