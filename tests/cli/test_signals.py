"""Signals reach a command, though its loop sleeps or an agent has set a handler."""

import asyncio
import signal
import threading

import pytest

from arcp.cli import signals
from tests.support.waiting import soon, until


def signal_this_thread():
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)


async def test_a_signal_that_lands_on_another_thread_is_handled():
    loop = asyncio.get_running_loop()
    received = loop.create_future()
    other = threading.Timer(0.3, signal_this_thread)  # by then the loop sleeps
    with signals.handled(loop, lambda sent: loop.call_soon_threadsafe(received.set_result, sent)):
        other.start()
        try:
            assert await soon(received) == signal.SIGTERM
        finally:
            other.join()


@pytest.mark.parametrize("theirs", ["is removed", "keeps it", "passes it on", "raises it again"])
def test_a_signal_counts_once_whatever_handler_an_agent_sets(monkeypatch, theirs):
    def on_signal(number, frame):
        heard.append("agent")
        if theirs == "passes it on":
            previous(number, frame)
        elif theirs == "raises it again":
            signal.signal(number, previous)
            signal.raise_signal(number)

    monkeypatch.setattr(signals, "_TICK", 0)
    heard, mine = [], signal.default_int_handler if theirs == "is removed" else on_signal
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        with signals.handled(loop, lambda _: heard.append("server")):
            previous = signal.signal(signal.SIGTERM, mine)
            loop.run_until_complete(until(lambda: signal.getsignal(signal.SIGTERM) is not mine, 2))
            signal.raise_signal(signal.SIGTERM)
            assert heard == (["server"] if theirs == "is removed" else ["server", "agent"])
            signal.raise_signal(signal.SIGTERM)
            assert heard.count("server") == 2
