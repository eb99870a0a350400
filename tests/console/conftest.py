import pytest
from playwright.async_api import expect

from tests.console.chromium import DESKTOP, Chromium, page_url
from tests.console.using import connection
from tests.support.daemon import require
from tests.support.waiting import TIMEOUT

expect.set_options(timeout=TIMEOUT * 1000)


@pytest.fixture(scope="session")
def chromium():
    require("chromium")
    with Chromium() as started:
        yield started


@pytest.fixture
def screen():
    """Options of the browser's context, which a test may parametrize."""
    return DESKTOP


@pytest.fixture
async def page(chromium, stack, screen):
    """A tab. A script error, a breach of the page's policy or a foreign request fails the test."""
    options = {"reduced_motion": "reduce", "timezone_id": "Europe/Berlin", **screen}
    page = await stack.enter_async_context(chromium.page(**options))
    page.set_default_timeout(TIMEOUT * 1000)
    faults = []

    def logged(message):
        is_of_an_outage = message.text.startswith("WebSocket") or "ERR_CONNECTION" in message.text
        if message.type == "error" and not is_of_an_outage:
            faults.append(message.text)

    def requested(request):
        if "://127.0.0.1:" not in request.url:
            faults.append(request.url)

    page.on("console", logged)
    page.on("request", requested)
    page.on("pageerror", lambda error: faults.append(error.stack))
    yield page
    assert not faults


@pytest.fixture
def visit(page):
    """`await visit(runtime_url, "jobs/ID")`, signing in if there is a `token`."""

    async def open(runtime_url, place="", token=None):
        await page.goto(f"{page_url(runtime_url)}#/{place}")
        if token is not None:
            await page.get_by_label("Token").fill(token)
            await page.keyboard.press("Enter")
        await expect(connection(page)).to_have_text("Live")

    return open
