"""The Chromium on PATH, under Playwright."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

PATH = shutil.which("chromium") or shutil.which("chromium-browser")


@asynccontextmanager
async def launch():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=PATH, args=["--disable-gpu", "--disable-quic"]
        )
        try:
            yield browser
        finally:
            await browser.close()


def page_url(runtime_url):
    return runtime_url.replace("ws", "http", 1).removesuffix("arcp")
