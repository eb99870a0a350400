"""docs/conformance.md has what the suite says of the official Python SDK."""

import asyncio

import pytest

from tests.conformance.documented import EXPLAINED_FAILURES, assert_totals_are_documented
from tests.conformance.running import SUITE, TOKENS, announcing, judge, with_verdict


@pytest.mark.timeout(300)
async def test_the_official_sdk_fails_the_checks_that_the_page_explains(official_python):
    async with announcing(official_python, SUITE / "peers" / "official_runtime.py") as url:
        driver = (official_python, SUITE / "peers" / "official_client.py")
        runtime, client = await asyncio.gather(
            judge("runtime", url, *TOKENS), judge("client", "--jobs", "4", "--", *driver)
        )
    assert list(with_verdict("fail", runtime | client)) == EXPLAINED_FAILURES
    assert_totals_are_documented(runtime, "Official", "runtime", "WebSocket")
    assert_totals_are_documented(client, "Official", "client", "WebSocket")
