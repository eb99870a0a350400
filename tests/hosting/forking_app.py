"""A runtime whose agents start processes in every way. As a script, it serves from code."""

import asyncio
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import arcp

runtime = arcp.Runtime(store="sqlite:///jobs.db")
forking = multiprocessing.get_context("fork")


@runtime.agent
async def terminate(input):
    child = forking.Process(target=time.sleep, args=[30])
    child.start()
    child.terminate()
    child.join(5)
    status = child.exitcode
    child.kill()
    return status


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def fork_and_exit(status):
    if child := os.fork():
        return status_of(child)
    sys.exit(status)


runtime.agent(name="exit_in_thread")(fork_and_exit)


@runtime.agent
async def exit_on_loop(status):
    return fork_and_exit(status)


@runtime.agent(durable=True)
async def exit_in_step(status, ctx):
    async def body():
        return fork_and_exit(status)

    return await ctx.step("fork", body)


@runtime.agent
async def fall_through(input):
    return status_of(child) if (child := os.fork()) else "the child's result"


@runtime.agent
async def leave_a_child(input):
    if child := os.fork():
        return child
    os.close(1)
    os.close(2)
    time.sleep(30)
    os._exit(0)


@runtime.agent
async def in_pool(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return await asyncio.wrap_future(pool.submit(double, 21))


def double(number):
    return 2 * number


async def main():
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with runtime.serve(port=0) as server:
        print(server.url, flush=True)
        await stop.wait()


if __name__ == "__main__":
    asyncio.run(main())
