"""The manual and the kept reports have what the suite says of the official Python SDK."""

import asyncio

import pytest

from tests.conformance.documented import assert_totals_are_documented, assert_verdicts_are_reported
from tests.conformance.running import SUITE, TOKENS, announcing, judge


@pytest.mark.timeout(300)
async def test_the_official_sdk_fails_the_checks_that_its_reports_list(official_python):
    async with announcing(official_python, SUITE / "peers" / "official_runtime.py") as url:
        driver = (official_python, SUITE / "peers" / "official_client.py")
        runtime, client = await asyncio.gather(
            judge("runtime", url, *TOKENS), judge("client", "--jobs", "4", "--", *driver)
        )
    assert_verdicts_are_reported(runtime, "official-runtime.md")
    assert_verdicts_are_reported(client, "official-client.md")
    assert_totals_are_documented(runtime, "Official", "runtime", "WebSocket")
    assert_totals_are_documented(client, "Official", "client", "WebSocket")
