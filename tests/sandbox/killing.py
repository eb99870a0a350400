"""Kills runtimes while they start programs, and prints what they left as JSON.

    python -m tests.sandbox.killing KILLS SEED asyncio|uvloop [watcher|forks|cancels]

Each runtime is a fork of this process, which is quick. This process adopts their orphans, so it
sees every one, whatever its name.
"""

import asyncio
import ctypes
import json
import multiprocessing
import os
import random
import resource
import select
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress

import psutil

import arcp
from arcp.runtime.agents.programs import lifeline
from arcp.runtime.agents.programs.sandbox import enclosure
from tests.support.waiting import TIMEOUT, until

_PR_SET_CHILD_SUBREAPER = 36
STUBBORN = "trap '' TERM HUP IO PIPE; exec <&- >&- 2>&-; sleep 100 & : > $0; sleep 100"
KINDS = ("plain", "boxed", "runs")


async def live(directory, kinds, tell, variant):
    runtime = arcp.Runtime()
    for name, sandbox in (("plain", False), ("boxed", True)):
        if name in kinds:
            runtime.command(name, ["sh", "-c", STUBBORN, name], cwd=directory, sandbox=sandbox)

    @runtime.agent
    async def runs(_, ctx):
        await ctx.run(["sh", "-c", STUBBORN, "runs"], cwd=directory)

    async with runtime.connect() as session:
        if variant in (None, "watcher"):
            os.write(tell, b"0")
        lease = {"fs.write": [f"{directory}/**"]}
        jobs = [await session.submit(kind, lease=lease) for kind in kinds]
        await until(lambda: set(os.listdir(directory)) == set(kinds))
        if variant == "cancels":
            await asyncio.gather(*(job.cancel() for job in jobs))
            os.write(tell, b"0")
        elif variant == "forks":
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
            child.start()
            os.write(tell, b"%d" % child.pid)
        await asyncio.sleep(100)


def begin_life(loop, directory, kinds, variant):
    """The ids of a runtime that is about to start its programs, and of its forked child."""
    hear, tell = os.pipe()
    if not (pid := os.fork()):
        try:
            with asyncio.Runner(loop_factory=__import__(loop).new_event_loop) as runner:
                runner.run(live(directory, kinds, tell, variant))
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    os.close(tell)
    with open(hear, "rb", 0) as news:
        assert select.select([news], [], [], 60)[0]
        return pid, int(news.read(16))


def wait_for(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.001)
    return met


def time_to_start(directory, kinds):
    began = time.monotonic()
    assert wait_for(lambda: set(os.listdir(directory)) == set(kinds))
    return time.monotonic() - began


def orphans():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return psutil.Process().children(recursive=True)


def main(kills, seed, loop, variant=None):
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 1024**3,) * 2)
    assert ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    if variant == "watcher":
        lifeline._KERNEL_KILLS = False
    asyncio.run(warm_up())
    enclosure.try_out = lambda *_: asyncio.sleep(0)  # It would take a third of each life.
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
    chance, spared, reached, start = random.Random(seed), set(), Counter(), None
    try:
        for _ in range(int(kills)):
            kinds = ["plain"] * 2 if variant == "watcher" else chance.sample(KINDS, len(KINDS))
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
                pid, child = begin_life(loop, directory, kinds, variant)
                spared.add(child)
                if start is None:  # The first life shows how long a start takes here.
                    start = time_to_start(directory, kinds)
                else:
                    time.sleep(1.2 * start * chance.random() ** 2)
                os.kill(pid, signal.SIGKILL)
                assert os.waitpid(pid, 0)[1] == signal.SIGKILL
                reached[len(os.listdir(directory))] += 1
        wait_for(lambda: {one.pid for one in orphans()} <= spared)
        left = [one.cmdline() for one in orphans() if one.pid not in spared]
        forked = sum(one.pid in spared for one in orphans())
        print(json.dumps({"left": left, "forked": forked, "programs running": reached}))
    finally:
        for one in orphans():
            with suppress(psutil.NoSuchProcess):
                one.kill()


async def warm_up():
    runtime = arcp.Runtime()
    runtime.command("it", ["true"], sandbox=True)
    async with runtime.connect() as session:
        await session.invoke("it")


if __name__ == "__main__":
    main(*sys.argv[1:])
