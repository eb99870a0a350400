"""Our client's driver in this process, with a mangling proxy before each runtime that it dials."""

import asyncio
import contextlib
import importlib
import json
import sys
from unittest import mock

from tests.conformance.mangling import mangling_proxy
from tests.conformance.running import SUITE

with mock.patch.object(sys, "path", [str(SUITE / "peers"), *sys.path]):
    Driver = importlib.import_module("arcp_client").Driver
    perform = importlib.import_module("driver_loop").perform


class MangledDriver:
    """What the suite takes for the link to a driver's process."""

    def __init__(self, rules):
        self._rules = rules
        self._driver = Driver()
        self._replies = asyncio.Queue()
        self._calls = []
        self._proxies = contextlib.AsyncExitStack()

    async def send(self, text):
        command = json.loads(text)
        if "url" in command:
            proxy = mangling_proxy(command["url"], self._rules)
            command["url"] = await self._proxies.enter_async_context(proxy)
        self._calls.append(asyncio.create_task(self._answer(command)))

    async def _answer(self, command):
        self._replies.put_nowait(json.dumps(await perform(self._driver, command), default=str))

    async def receive(self):
        return await self._replies.get()

    async def close(self):
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        await self._driver.close()
        await self._proxies.aclose()

    def stderr(self):
        return ""
