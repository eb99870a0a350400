"""Starting a program with all the rights of the runtime."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing

from arcp.runtime.agents.programs import launch
from arcp.runtime.agents.programs.launch import Gate, Orders
from arcp.runtime.agents.programs.lifeline import Lifeline
from arcp.runtime.agents.programs.process import Process, Turn, running


@asynccontextmanager
async def started(orders: Orders, turn: Turn) -> AsyncIterator[Process]:
    process = Process()
    async with AsyncExitStack() as stack:
        if launch.is_possible():
            await _through_launcher(process, orders, turn, stack)
        else:
            async with turn():
                directly = running(process, orders.argv, orders.env, cwd=orders.cwd)
                await stack.enter_async_context(directly)
        yield process


async def _through_launcher(
    process: Process, orders: Orders, turn: Turn, stack: AsyncExitStack
) -> None:
    with ExitStack() as starting:
        async with turn():
            gate = starting.enter_context(Gate(process.kill))
            lifeline = stack.enter_context(closing(Lifeline()))
            watched = lifeline.for_watcher
            passed = [gate.descriptor] if watched is None else [gate.descriptor, watched]
            launcher = running(process, gate.command(), launch.own_variables(), passed=passed)
            await stack.enter_async_context(launcher)
        gate.note_started()
        lifeline.tie(process.pid)
        await gate.open(orders.encode(watched))
