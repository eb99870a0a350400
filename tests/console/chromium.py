"""A headless Chromium from PATH, and two ways to drive it."""

import json
import os
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright
from websockets.asyncio.client import connect

from tests.support.daemon import Daemon, find
from tests.support.waiting import soon

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}


def page_url(runtime_url):
    return runtime_url.replace("ws", "http", 1).removesuffix("arcp")


class Chromium(Daemon):
    refuses_root = False

    def command(self):
        return [
            *("env", "LC_ALL=C.UTF-8"),  # Or a download whose name is not ASCII loses that name.
            find("chromium"),
            *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
            *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
            *("--disable-dev-shm-usage", "--disable-extensions", "--no-startup-window"),
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            f"--user-data-dir={self.directory}",
            "--remote-debugging-port=0",
            # Or each new window starts more processes, for pages that nobody sees.
            "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,"
            "InitialWebUI,PreloadTopChromeWebUI,SpareRendererForSitePerProcess",
        ]

    def ready(self):
        file = self.directory / "DevToolsActivePort"
        written = file.read_text().split() if file.exists() else []
        self.url = "ws://127.0.0.1:" + "".join(written)
        return len(written) == 2

    @asynccontextmanager
    async def page(self, **options):
        """A Playwright page with storage of its own."""
        async with async_playwright() as playwright:
            browser = await playwright.chromium.connect_over_cdp(self.url)
            context = await browser.new_context(**options)
            try:
                yield await context.new_page()
            finally:
                await context.close()

    @asynccontextmanager
    async def tab(self, url, script=""):
        """For heavy traffic: Playwright has every WebSocket frame of a page copied to itself.

        `script` runs before the page's own.
        """
        async with connect(self.url, proxy=None) as socket:
            tab = Tab(socket)
            context = await tab.send("Target.createBrowserContext", disposeOnDetach=True)
            target = await tab.send("Target.createTarget", url="about:blank", **context)
            tab.session = await tab.send("Target.attachToTarget", flatten=True, **target)
            screen = {**DESKTOP["viewport"], "deviceScaleFactor": 1, "mobile": False}
            await tab.send("Emulation.setDeviceMetricsOverride", **screen)
            await tab.send("Page.enable")
            await tab.send("Page.addScriptToEvaluateOnNewDocument", source=script)
            await tab.send("Page.navigate", url=url)
            yield tab


class Tab:
    """The DevTools protocol, a call at a time."""

    def __init__(self, socket):
        self._socket = socket
        self.session = {}

    async def send(self, method, **params):
        call = {"id": 1, "method": method, "params": params, **self.session}
        await self._socket.send(json.dumps(call))
        while "id" not in (reply := json.loads(await soon(self._socket.recv(), 60))):
            pass
        assert "error" not in reply and "exceptionDetails" not in reply["result"], reply
        return reply["result"]

    async def evaluate(self, expression):
        reply = await self.send(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True
        )
        return reply["result"].get("value")
