"""Durable jobs in real `arcp serve` processes that are stopped, killed and crashed."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import pytest

import arcp
from arcp import events
from tests.cluster.processes import NodeProcess, running
from tests.durable.process_app import NAP, TOKEN
from tests.operations import plain_http
from tests.support.daemon import require
from tests.support.nginx import Nginx
from tests.support.waiting import collect, first, soon, until

APP = "tests.durable.process_app:runtime"
# A stop that waited this out would outlast `NodeProcess.terminate`, and so fail its test.
GRACE = "--grace=1h"
PLACES = ("step", "text", "question", "sleep", "receive")


class Site:
    """The processes of a test, and the files that it shares with their agents."""

    def __init__(self, directory, stack):
        self.directory = directory
        self._stack = stack
        self._log = stack.enter_context((directory / "nodes.log").open("a"))

    def node(self, store, **env):
        env["NOTES"] = str(self.directory)
        node = NodeProcess(APP, store, GRACE, env=env, stderr=self._log)
        self._stack.push_async_callback(node.kill)
        return node

    async def connect(self, url):
        return await self._stack.enter_async_context(arcp.connect(url, token=TOKEN, reconnect=90))

    def notes(self, name):
        file = self.directory / name
        return file.read_text().splitlines() if file.exists() else []

    def close_gate(self, name):
        (self.directory / name).touch()

    def open_gate(self, name):
        (self.directory / name).unlink(missing_ok=True)


@pytest.fixture
def site(tmp_path, stack):
    site = Site(tmp_path, stack)
    yield site
    log = "\n".join(site.notes("nodes.log"))
    assert "Traceback" not in log, log


class Reader:
    """What a caller has seen of a job so far."""

    def __init__(self, job):
        self.job = job
        self.text = ""
        self.rewinds = 0
        self.questions = []
        self.streamed = b""

    async def read_events(self):
        async for event in self.job.events():
            match event:
                case events.Text():
                    self.text += event.text
                case events.Rewind():
                    self.text = self.text[: event.keep]
                    self.rewinds += 1
                case events.InputRequired():
                    self.questions.append(event.request_id)
        await self.job.result()  # A job that has failed ends the test with its own error.

    async def read_stream(self):
        async for piece in self.job.stream():
            self.streamed += piece

    async def hears(self, turn, words):
        await until(lambda: words in self.text.partition(f"Turn {turn}: ")[2])


async def refuses_work(node):
    with suppress(OSError, asyncio.IncompleteReadError):  # It may have stopped already.
        return (await plain_http.get(node, "/readyz")).status != 200
    return True


class Deploys:
    """Stops the node that last ran the saga, and starts it again while the job goes on."""

    def __init__(self, site, nodes, tasks):
        self._site = site
        self._nodes = nodes
        self._tasks = tasks
        self._starts = []

    async def settled(self):
        await asyncio.gather(*self._starts)

    async def strike(self, signal, gate):
        pid = int(self._site.notes("owners")[-1])
        (node,) = [node for node in self._nodes if node.process.pid == pid]
        if signal == "kill":
            await node.kill()
            self._site.open_gate(gate)
        else:
            stop = self._tasks.create_task(node.terminate())
            await until(lambda: refuses_work(node))
            self._site.open_gate(gate)
            assert await stop == 0
        self._starts.append(self._tasks.create_task(node.start()))


async def play_turn(reader, deploys, turn, signal, place):
    """Take the saga through one turn, with a fault at one place in it."""

    async def passing(here):
        if here == place:
            await deploys.strike(signal, f"{place} {turn}")

    await deploys.settled()
    await reader.hears(turn, "charged")
    await passing("step")
    await reader.hears(turn, "told")
    await passing("text")
    await until(lambda: len(reader.questions) > turn)
    await passing("question")
    await soon(reader.job.answer(reader.questions[turn], 100 + turn))
    await reader.hears(turn, "sleeping")
    await passing("sleep")
    await reader.hears(turn, "listening")
    await passing("receive")
    await soon(reader.job.send(f"note-{turn}"))


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("kind", "count"), [("sqlite", 1), ("postgres", 3)])
async def test_a_job_lives_through_twenty_stops_and_five_kills(kind, count, request, site, stack):
    store = request.getfixturevalue(f"{kind}_store")
    nodes = [site.node(store) for _ in range(count)]
    await stack.enter_async_context(running(*nodes))
    url = nodes[0].url
    if count > 1:
        require("nginx")
        url = stack.enter_context(Nginx([node.url for node in nodes])).url
    faults = [(signal, place) for place in PLACES for signal in ["stop"] * 4 + ["kill"]]
    random.Random(1).shuffle(faults)
    for turn, (_, place) in enumerate(faults):
        site.close_gate(f"{place} {turn}")

    session = await site.connect(url)
    naps = [5 * NAP if place == "sleep" else NAP / 10 for _, place in faults]
    reader = Reader(await session.submit("saga", naps))
    async with asyncio.TaskGroup() as tasks:
        reads = [tasks.create_task(read()) for read in (reader.read_events, reader.read_stream)]
        deploys = Deploys(site, nodes, tasks)
        for turn, (signal, place) in enumerate(faults):
            await play_turn(reader, deploys, turn, signal, place)
        await soon(asyncio.gather(*reads))

    turns = range(len(faults))
    charges = [line.split() for line in site.notes("charges")]
    in_flight = faults.index(("kill", "step"))
    assert [int(turn) for turn, _ in charges] == sorted([*turns, in_flight])
    assert site.notes("shipments") == [f"{n} {100 + n} note-{n}" for n in turns]
    receipts = {int(turn): receipt for turn, receipt in charges}
    text = "".join(
        f"Turn {n}: charged {receipts[n]}, told ✓, asking, sleeping on {100 + n}, "
        f"listening, heard note-{n}.\n"
        for n in turns
    )
    result = "".join(f"{n} {receipts[n]} {100 + n} note-{n}\n" for n in turns)
    assert (reader.text, reader.streamed.decode()) == (text, result)
    assert await reader.job.result() == result
    assert reader.rewinds == 1  # The step that ran twice had said its first receipt.
    assert len(reader.questions) == len(set(reader.questions)) == len(faults)

    latecomer = Reader(await (await site.connect(url)).subscribe(reader.job.id))
    await soon(asyncio.gather(latecomer.read_events(), latecomer.read_stream()))
    assert (latecomer.text, latecomer.streamed.decode()) == (text, result)


async def waiting_for(session):
    return Counter([job.waiting_for async for job in session.jobs()])


async def test_a_stop_neither_waits_for_nor_charges_jobs_that_only_wait(site, sqlite_store):
    node = site.node(sqlite_store)
    await node.start()
    session = await site.connect(node.url)
    askers = [await session.submit(agent) for agent in ("ask", "ask-retried")]
    sleeper = await session.submit("hibernate")
    parent = await session.submit("supervise", lease={"agent.delegate": ["listen"]})
    questions = [await first(job, events.InputRequired) for job in askers]
    child = await session.subscribe((await first(parent, events.Delegate)).child_job_id)

    async def all_wait():
        return await waiting_for(session) == {"answer": 2, "timer": 1, "child": 1, "message": 1}

    for _ in range(3):
        await until(all_wait)
        assert await node.terminate() == 0
        await node.start()
    await until(all_wait)
    for job, question in zip(askers, questions, strict=True):
        await soon(job.answer(question.request_id, "this"))
        assert await soon(job.result()) == "this"
    await soon(child.send("that"))
    assert await soon(parent.result()) == "that"
    await soon(sleeper.cancel())
    with pytest.raises(arcp.Cancelled):
        await soon(sleeper.result())


async def test_a_set_finds_its_child_again_under_another_hash_seed(site, sqlite_store):
    before, after = (site.node(sqlite_store, PYTHONHASHSEED=seed) for seed in "12")
    await before.start()
    session = await site.connect(before.url)
    questions = {}
    for agent in ("campaign", "campaign-retried"):
        job = await session.submit(agent, lease={"agent.delegate": ["mail"]})
        questions[job.id] = await first(job, events.InputRequired)
    await session.close()
    await before.kill()

    await after.start()
    session = await site.connect(after.url)
    mailings = []
    for job_id, question in questions.items():
        job = await session.subscribe(job_id)
        await soon(job.answer(question.request_id, "yes"))
        mailings.append(await soon(job.result()))
    assert len(set(site.notes("orders"))) == 2  # The two processes did order the set differently.
    assert site.notes("mailings") == mailings
    assert len(await collect(session.jobs(agent="mail"))) == 2


async def keep_restarting(node):
    while True:
        await node.process.wait()
        await node.kill()
        with suppress(AssertionError):  # It may crash again before it listens.
            await node.start()


@pytest.mark.parametrize(
    ("agent", "position", "crash_after", "gated"),
    [
        ("neighbour-retried", 0, 0.02, False),
        ("neighbour-retried", 10, 0, True),
        ("neighbour", 0, 0, True),
        ("neighbour", 20, 0, False),
    ],
)
async def test_only_the_job_that_crashes_its_process_runs_out_of_retries(
    agent, position, crash_after, gated, site, sqlite_store
):
    node = site.node(sqlite_store)
    await node.start()
    session = await site.connect(node.url)
    site.close_gate("crash")
    if gated:
        site.close_gate("finish")
    orders = [{"number": number} for number in range(20)]
    orders.insert(position, {"crash_after": crash_after})
    jobs = [await session.submit(agent, order) for order in orders]
    guilty = jobs.pop(position)
    await until(lambda: len(site.notes("starts")) == 21)

    async with asyncio.TaskGroup() as tasks:
        supervisor = tasks.create_task(keep_restarting(node))
        site.open_gate("crash")
        with pytest.raises(arcp.InternalError) as failure:
            await soon(guilty.result(), 90)
        site.open_gate("finish")
        results = await soon(asyncio.gather(*jobs, return_exceptions=True), 60)
        supervisor.cancel()
    assert results == list(range(20))
    assert failure.value.details["cause"] == "runtime_lost"
    assert site.notes("crashes") == [guilty.id] * 4
