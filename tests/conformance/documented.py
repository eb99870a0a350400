"""What docs/conformance.md and the reports in conformance/reports/ say."""

import re
from collections import Counter

from tests.support.serving import ROOT

_PAGE = (ROOT / "docs" / "conformance.md").read_text(encoding="utf-8")


def assert_totals_are_documented(entries, peer, role, transport):
    totals = Counter(entry["verdict"] for entry in entries.values())
    row = re.search(rf"^\| {peer} [^|]*\| {role} \| {transport} \|(.*)\|$", _PAGE, re.MULTILINE)
    documented = [int(cell) for cell in row[1].split("|")]
    measured = [totals["pass"], totals["fail"], totals["skip"]]
    assert measured == documented, f"the page says {documented}, the suite {measured}"


def assert_verdicts_are_reported(entries, name):
    """The kept report has these failures and skips. Its evidence varies by the run."""
    report = (ROOT / "conformance" / "reports" / name).read_text(encoding="utf-8")
    stale = f"{name} is stale; docs/conformance.md has the command that renews it"
    totals = Counter(entry["verdict"] for entry in entries.values())
    summary = f": {totals['pass']} passed, {totals['fail']} failed, {totals['skip']} skipped."
    assert summary in report, stale
    for verdict, listing in [("fail", r"^### `(.+)`$"), ("skip", r"^- `(.+?)`: ")]:
        measured = [id for id, entry in entries.items() if entry["verdict"] == verdict]
        assert sorted(measured) == sorted(re.findall(listing, report, re.MULTILINE)), stale
