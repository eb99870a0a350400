"""One job of one program, on a runtime with a SQLite file, through the faults of a `Trial`."""

import asyncio
import itertools
import logging
import random
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import arcp
from tests.replay import probes, virtual_time
from tests.replay.programs import TICK, most, uses
from tests.replay.source import LAST_MESSAGE, render
from tests.replay.witness import NAMES, History, Witness

FAULTS = ("crash before", "crash after", "stop at")
LONGEST_COMMIT = 2 * TICK
BUDGET = 1000
_HANG = 150  # A replay may take 30 s to find that it has diverged.
_GRACE = 2
# Files in memory spare each commit its wait for the disk.
_SCRATCH = "/dev/shm" if Path("/dev/shm").is_dir() else None


@dataclass(frozen=True)
class Trial:
    program: tuple
    seed: int
    durable: bool = True
    blocking: bool = False
    unload: bool = False
    faults: tuple[tuple[str, int], ...] = ()  # Each counts the commits of its own node, from 0.

    @property
    def source(self):
        return render(self.program, blocking=self.blocking)


@dataclass
class Life:
    """A runtime from its start to its fault."""

    fault: tuple[str, int] | None
    runtime: arcp.Runtime | None = None
    commits: int = 0
    struck_at: float | None = None
    crashed: bool = False


class Timing:
    """Each delay follows from the seed and from what it is for, and changes with every fault."""

    def __init__(self, seed, loop):
        self.seed = seed
        self.faults = []
        self.now = loop.time
        self._loop = loop

    def chance(self, *what):
        return random.Random(repr((self.seed, self.faults, what)))

    def delay(self, *what):
        return self.chance(*what).choice((0, 0, 1, 1, 2, 3, 4, 8, 12)) * TICK

    def failures(self, label, most):
        return random.Random(repr((self.seed, label))).randint(1, most)

    def block(self, delay):
        woken = self._loop.threads.queue()
        self._loop.call_soon_threadsafe(self._loop.call_later, delay, woken.put, None)
        woken.get()


def play(trial):
    """The job's `History`, and the `Life` of each runtime."""
    with (
        tempfile.TemporaryDirectory(dir=_SCRATCH) as folder,
        asyncio.Runner(loop_factory=virtual_time.Loop) as runner,
    ):
        world = _World(trial, Path(folder, "jobs.db"), runner.get_loop())
        logger = logging.getLogger("arcp")
        logger.addHandler(world.complaints)
        try:
            with probes.instrumented(world.loop, trial.seed, world.before, world.after):
                runner.run(world.run())
        finally:
            logger.removeHandler(world.complaints)
    return world.history, world.lives


class _Complaints(logging.Handler):
    def __init__(self, history):
        super().__init__(logging.ERROR)
        self._history = history

    def emit(self, record):
        self._history.complaints.append(self.format(record))


@cache
def _compiled(program, blocking):
    return compile(render(program, blocking=blocking), "<generated>", "exec")


class _World:
    def __init__(self, trial, path, loop):
        self.trial = trial
        self.loop = loop
        self.history = History()
        self.lives = []
        self.complaints = _Complaints(self.history)
        self._path = path
        self._clock = virtual_time.Clock(loop)
        self._timing = Timing(trial.seed, loop)
        self._links = []
        self._up = asyncio.Event()
        self._ending = asyncio.Event()
        self._submitted = False
        self._done = False
        loop.set_exception_handler(self._unhandled)

    def _unhandled(self, _, context):
        # The tasks of a run that was ended from outside may fail with nobody left to see it.
        if "never retrieved" not in context["message"]:
            self.history.complaints.append(f"{context['message']}: {context.get('exception')!r}")

    async def run(self):
        hosting = asyncio.create_task(self._host())
        calling = asyncio.create_task(self._call())
        await asyncio.wait([hosting, calling], timeout=_HANG, return_when=asyncio.FIRST_COMPLETED)
        if not (calling.done() or hosting.done()):
            self.history.complaints.append("the job hangs")
        calling.cancel()
        self._done = True
        await asyncio.wait([calling])
        if not calling.cancelled() and calling.exception() is not None:
            self.history.complaints.append(f"its caller got {calling.exception()!r}")
        self._ending.set()
        await hosting

    # The runtime's side

    async def _host(self):
        for fault in itertools.chain(self.trial.faults, [None]):
            life = Life(fault)
            life.runtime = self._runtime(life)
            self.lives.append(life)
            async with probes.running(life.runtime):
                self._up.set()
                await self._ending.wait()
                self._ending.clear()
                self._up.clear()
                if not (life.crashed or self._done):
                    # A drain would wait for the end of a job that is not durable.
                    await life.runtime.drain(_GRACE if self.trial.durable else 0)
            if self._done:
                return
            await asyncio.sleep(4 * self._timing.delay("down"))

    def _runtime(self, life):
        trial = self.trial
        names = NAMES | {"begin": lambda ctx: Witness(self.history, life, self._timing, ctx)}
        exec(_compiled(trial.program, trial.blocking), names)
        settings = {"unload_after": 0} if trial.unload else {}
        if trial.seed % 4 == 3:  # The job and its children must then take turns.
            settings["max_running"] = 1
        runtime = arcp.Runtime(store=f"sqlite:///{self._path}", clock=self._clock, **settings)
        options = {"durable": True, "retries": 5} if trial.durable else {"retries": 5}
        runtime.agent(**options)(names["agent"])
        runtime.agent(name="child", **options)(self._child)
        return runtime

    async def _child(self, input, ctx):
        label, fails = input
        self.history.children[ctx.job_id] = label
        await asyncio.sleep(self._timing.delay("child", label))
        if fails:
            raise arcp.PermissionDenied("the child fails")
        return f"child {ctx.job_id} returned"

    async def before(self):
        life = self.lives[-1]
        ticks = self._timing.chance("commit", life.commits).choice((0, 0, 0, 1, 1, 2))
        await asyncio.sleep(ticks * TICK)
        await self._strike(life, "crash before")

    async def after(self):
        life = self.lives[-1]
        await self._strike(life, "crash after")
        await self._strike(life, "stop at")
        life.commits += self._submitted and self._up.is_set()

    async def _strike(self, life, kind):
        if life.fault != (kind, life.commits) or life.struck_at is not None or self._done:
            return
        if not (self._submitted and self._up.is_set()):
            return
        life.struck_at = self.loop.time()
        self._timing.faults.append(life.fault)
        self._ending.set()
        if kind != "stop at":
            life.crashed = True
            self._up.clear()
            for link in self._links:
                link.abort("crash")
            probes.kill(life.runtime)
            await asyncio.Event().wait()  # This lasts until the dead node's tasks are cancelled.

    # The caller's side

    async def _dial(self):
        while not self._up.is_set():
            await self._up.wait()
        ours, theirs = probes.link_to(self.lives[-1].runtime)
        self._links.append(theirs)
        return ours

    async def _call(self):
        program = self.trial.program
        budget = {"USD": BUDGET} if uses(program, "spend") else None
        async with await probes.connect(self._dial) as session, asyncio.TaskGroup() as group:
            self._submitted = True
            job = await session.submit("agent", lease={"agent.delegate": "child"}, budget=budget)
            errands, asked = [group.create_task(self._send(job))], set()
            async for event in job.events():
                self.history.events.append(event)
                if isinstance(event, arcp.events.InputRequired) and event.request_id not in asked:
                    asked.add(event.request_id)
                    errands.append(group.create_task(self._answer(job, event, len(asked))))
            for errand in errands:
                errand.cancel()
            try:
                await job.result()
            except arcp.ARCPError as error:
                self.history.error = error

    async def _send(self, job):
        if count := most(self.trial.program, "receive"):
            for message in [*(f"message {number}" for number in range(count)), LAST_MESSAGE]:
                await asyncio.sleep(self._timing.delay(message))
                self.history.sent.append(message)
                with suppress(arcp.InvalidRequest):  # The job has ended.
                    await job.send(message)

    async def _answer(self, job, question, number):
        await asyncio.sleep(self._timing.delay("answer", number))
        answer = f"answer {number} to {question.prompt}"
        with suppress(arcp.InvalidRequest):  # The question is no longer open.
            await job.answer(question.request_id, answer)
            self.history.answers[answer] = question.prompt
