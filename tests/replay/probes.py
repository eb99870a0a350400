"""All that this folder knows of the runtime's insides."""

import itertools
import random
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import pytest

from arcp import threads
from arcp.blocking import portal
from arcp.client.channel import Options
from arcp.client.connect import open_session
from arcp.runtime.agents import context
from arcp.runtime.calls import activity, scope
from arcp.store import sqlite
from arcp.transport import memory


@contextmanager
def instrumented(loop, seed, before_commit, after_commit):
    """Call the two hooks around each commit that changes the store, and seed all other chance."""
    transaction = sqlite.Sqlite.transaction

    @asynccontextmanager
    async def watched(database):
        async with transaction(database) as sql:
            changes = sql.raw.total_changes
            yield sql
            if changed := sql.raw.total_changes != changes:
                await before_commit()
        if changed:
            await after_commit()

    chance = random.Random(seed)
    readings = itertools.accumulate(chance.choice((0, 1)) for _ in itertools.count())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite.Sqlite, "transaction", watched)
        patch.setattr(sqlite._Transaction, "_hand_over", lambda _: None)
        patch.setattr(threads, "threading", SimpleNamespace(Thread=loop.threads.thread))
        patch.setattr(portal, "SimpleQueue", loop.threads.queue)
        patch.setattr(random, "SystemRandom", lambda: chance)
        patch.setattr(activity, "monotonic", loop.time)
        # An agent that emits or replays yields to other tasks now and then, by the real clock.
        patch.setattr(scope, "monotonic", lambda: loop.time() + chance.random() / 100)
        patch.setattr(context, "monotonic", lambda: next(readings))
        yield


def running(runtime):
    return runtime._host.entered()


def kill(runtime):
    """From this instant its node writes nothing."""
    runtime._host.node._give_up()


def link_to(runtime):
    """Both ends of a new link, the caller's first."""
    ends = memory.pair()
    runtime._host.accept(ends[1])
    return ends


async def connect(dial):
    return await open_session(Options(dial=dial, reconnect=600, request_timeout=600))
