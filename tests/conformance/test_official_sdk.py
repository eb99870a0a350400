"""The table in docs/conformance.md is what the suite says of the official Python SDK."""

import asyncio
import re
from collections import Counter

import pytest
from arcp_conformance.client.checks import CLIENT_CHECKS
from arcp_conformance.runtime.checks import RUNTIME_CHECKS

from tests.conformance.running import SUITE, TOKENS, announcing, judge, with_verdict
from tests.support.serving import ROOT

PAGE = (ROOT / "docs" / "conformance.md").read_text(encoding="utf-8")


def documented_totals(peer, role):
    row = re.search(rf"^\| {peer} [^|]*\| {role} \| WebSocket \|(.*)\|$", PAGE, re.MULTILINE)
    return Counter(dict(zip(("pass", "fail", "skip"), map(int, row[1].split("|")), strict=True)))


def test_our_totals_count_every_check():
    assert documented_totals("arcp", "runtime") == Counter({"pass": len(RUNTIME_CHECKS)})
    assert documented_totals("arcp", "client") == Counter({"pass": len(CLIENT_CHECKS)})


@pytest.mark.timeout(300)
async def test_the_official_sdk_fails_the_checks_that_the_page_explains(official_python):
    async with announcing(official_python, SUITE / "peers" / "official_runtime.py") as url:
        driver = (official_python, SUITE / "peers" / "official_client.py")
        runtime, client = await asyncio.gather(
            judge("runtime", url, *TOKENS), judge("client", "--jobs", "4", "--", *driver)
        )
    explained = re.findall(r"^- `([\w.-]+)` \(", PAGE, re.MULTILINE)
    assert list(with_verdict("fail", runtime | client)) == explained
    for role, entries in (("runtime", runtime), ("client", client)):
        totals = Counter(entry["verdict"] for entry in entries.values())
        assert totals == documented_totals("Official", role)
