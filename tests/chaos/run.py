"""One run: the processes, and faults at seeded places among the submits."""

import asyncio
import random
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass

import arcp
from arcp.store.store import open_store
from arcp.testing import Proxy
from tests.chaos import audit, books, books_audit, saga_workload, workload
from tests.chaos.app import TOKEN
from tests.chaos.callers import PATIENCE
from tests.cluster.processes import DatabaseLink, NodeProcess, running
from tests.support.nginx import Nginx
from tests.support.postgres import Postgres
from tests.support.waiting import until

APP = "tests.chaos.app:runtime"
NOTES = ("starts", "calls", "hooks")
SESSIONS = 6
IN_FLIGHT = 100  # more than the nodes' slots, so that some jobs queue
# Of each fault, for every 10,000 jobs. A shorter run has at least one of each.
FAULTS = {
    "sqlite": {"cut": 200, "kill -9": 20, "SIGTERM": 20},
    "cluster": {
        "cut": 200,
        "kill -9": 20,
        "SIGTERM": 20,
        "pause": 10,
        "database cut": 30,
        "database restart": 2,
    },
}

# The database's own witness. A sequence counts even in a transaction that is rolled back.
WATCH_FOR_INTRUDERS = """
CREATE SEQUENCE intruders;
CREATE FUNCTION note_intruder() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM nextval('intruders') WHERE NOT EXISTS (
        SELECT FROM arcp_nodes WHERE id = split_part(current_setting('application_name'), '.', 1));
    RETURN NEW;
END $$;
CREATE TRIGGER watch BEFORE INSERT ON arcp_log FOR EACH ROW EXECUTE FUNCTION note_intruder();
CREATE TRIGGER watch BEFORE INSERT OR UPDATE OF status, state ON arcp_jobs
    FOR EACH ROW EXECUTE FUNCTION note_intruder();
"""
# A replaced node's heartbeat would stop it before it had tried the fence on its commits.
DELAY_THE_NEWS = """
CREATE FUNCTION delay_the_news() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_sleep(0.5) WHERE NOT EXISTS (
        SELECT FROM arcp_nodes WHERE id = split_part(current_setting('application_name'), '.', 1));
    RETURN NULL;
END $$;
CREATE TRIGGER delay BEFORE UPDATE ON arcp_nodes EXECUTE FUNCTION delay_the_news();
"""
INTRUDERS = "SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM intruders"


@dataclass
class Report:
    cases: list[audit.Case]
    books: books_audit.Books
    faults: Counter  # that were dealt
    counts: dict[str, int]  # of what must never happen
    replacements: int  # times that a node woke to find itself replaced
    seconds: float


class Scene:
    """The processes of a run, and the faults that can befall them."""

    def __init__(self, random, tasks):
        self.random = random
        self.database = None
        self.nodes = []
        self.links = []  # of the clients
        self.database_links = []
        self.node_faults = []  # when each began
        self._tasks = tasks
        self._down = set()  # what has not recovered from a fault yet

    async def build(self, kind, directory, stack):
        log = stack.enter_context((directory / "nodes.log").open("w"))
        notes = {f"CHAOS_{name.upper()}": str(directory / name) for name in NOTES}
        options = {"stderr": log, "env": notes}
        if kind == "sqlite":
            self.store = f"sqlite:///{directory}/jobs.db"
            self.nodes = [NodeProcess(APP, self.store, **options)]
            front = self.nodes[0].url
        else:
            self.database = stack.enter_context(Postgres(synced=True))
            self.store = self.database.url
            # Beside a node that commits, the triggers' locks could deadlock with its own.
            await (await open_store(self.store)).close()
            await asyncio.to_thread(self.database.sql, WATCH_FOR_INTRUDERS + DELAY_THE_NEWS)
            for _ in range(3):
                link = await stack.enter_async_context(DatabaseLink(self.store))
                self.database_links.append(link)
                self.nodes.append(NodeProcess(APP, link.store, **options))
            front = stack.enter_context(Nginx([node.url for node in self.nodes])).url
        await stack.enter_async_context(running(*self.nodes))
        self.links = [await stack.enter_async_context(Proxy(front)) for _ in range(SESSIONS)]

    async def deal(self, fault):
        """Returns once the fault has begun. Recovery goes on beside the work."""
        pick, length = self.random.random(), self.random.random()
        if fault in ("cut", "database cut"):
            links = self.links if fault == "cut" else self.database_links
            # Only the cut of a link that is up counts.
            live = await until(lambda: [one for one in links if one._writers], PATIENCE)
            live[int(pick * len(live))].cut()
            if fault == "database cut":
                self.node_faults.append(time.time())
            return
        victim = self.nodes[int(pick * len(self.nodes))]
        if fault == "database restart":  # a node cannot start without the database
            victim = self.database
            await until(lambda: not self._down, PATIENCE)
        else:
            await until(lambda: not self._down & {victim, self.database}, PATIENCE)
            self.node_faults.append(time.time())
        self._down.add(victim)
        act = {
            "kill -9": self._kill,
            "SIGTERM": self._stop,
            "pause": self._pause,
            "database restart": self._restart,
        }
        recovery = self._tasks.create_task(act[fault](victim, length))
        recovery.add_done_callback(lambda _: self._down.remove(victim))

    async def _kill(self, node, _):
        await node.kill()
        await self._revive(node)

    async def _stop(self, node, _):
        await node.terminate()
        await self._revive(node)

    async def _revive(self, node):
        await until(lambda: self.database not in self._down, PATIENCE)
        for tries_left in (2, 1, 0):  # as a supervisor would: its database link may be cut now
            try:
                await node.start()
                return
            except AssertionError:
                if not tries_left or self.database is None:
                    raise

    async def _pause(self, node, length):
        node.pause()
        await asyncio.sleep(1.5 + 3 * length)  # mostly, but not always, past the node_timeout
        node.wake()

    async def _restart(self, database, length):
        await asyncio.to_thread(database.stop)
        await asyncio.sleep(3 * length)
        await asyncio.to_thread(database.start)


def plan_faults(random, rates, jobs):
    """The fault before each submit that has one, evenly spread once the work is under way."""
    faults = [name for name, rate in rates.items() for _ in range(-(-rate * jobs // 10_000))]
    random.shuffle(faults)
    first = min(IN_FLIGHT, jobs // 2)
    return {first + n * (jobs - first) // len(faults): fault for n, fault in enumerate(faults)}


async def run(kind, jobs, seed, directory, rates=None, on_progress=lambda submitted: None):
    dice, began = random.Random(seed), time.monotonic()
    cases = workload.plan_jobs(dice, jobs)
    faults = plan_faults(dice, rates or FAULTS[kind], jobs)
    for notes in NOTES:
        (directory / notes).write_text("")
    async with AsyncExitStack() as stack:
        async with asyncio.TaskGroup() as tasks:
            scene = Scene(dice, tasks)
            await scene.build(kind, directory, stack)
            connect = {"token": TOKEN, "reconnect": PATIENCE}
            sessions = [
                await stack.enter_async_context(arcp.connect(link.url, **connect))
                for link in scene.links
            ]
            room, first_submit_at = asyncio.Semaphore(IN_FLIGHT), time.time()
            for number, case in enumerate(cases):
                await room.acquire()
                if number in faults:
                    await scene.deal(faults[number])
                pair = sessions[number % SESSIONS], sessions[(number + 1) % SESSIONS]
                following = tasks.create_task(workload.see_through(case, *pair))
                following.add_done_callback(lambda _: room.release())
                on_progress(number + 1)
        span = first_submit_at, time.time()
        await books.wait_for_hooks(scene.nodes[0])
        for session in sessions:
            await session.close()
        await asyncio.gather(*(node.terminate() for node in scene.nodes))
        workload.read_starts(cases, directory / "starts")
        saga_workload.read_calls(cases, directory / "calls")
        await workload.read_store(cases, scene.store)
        counts = audit.count(cases)
        if scene.database is not None:
            counts["writes by a replaced owner"] += int(scene.database.sql(INTRUDERS))
            (directory / "postgres.log").write_text(scene.database.log)
        kept = await books.read(scene.store, directory / "hooks", span, scene.node_faults)
    counts |= {name: len(found) for name, found in books_audit.findings(kept).items()}
    log = (directory / "nodes.log").read_text()
    on_purpose = log.split().count("ReceiverDown")  # Its `raise` is in each such traceback.
    counts["tracebacks in the nodes' log"] = log.count("Traceback") - on_purpose
    dealt, replacements = Counter(faults.values()), log.count("has been replaced")
    return Report(cases, kept, dealt, counts, replacements, time.monotonic() - began)
