"""Signals reach a command whose loop has nothing else to wake it."""

import asyncio
import signal
import threading

from arcp.cli import signals
from tests.support.waiting import soon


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
