"""What docs/conformance.md says."""

import re
from collections import Counter

from tests.support.serving import ROOT

_PAGE = (ROOT / "docs" / "conformance.md").read_text(encoding="utf-8")

EXPLAINED_FAILURES = re.findall(r"^- `([\w.-]+)` \(", _PAGE, re.MULTILINE)


def assert_totals_are_documented(entries, peer, role, transport):
    totals = Counter(entry["verdict"] for entry in entries.values())
    row = re.search(rf"^\| {peer} [^|]*\| {role} \| {transport} \|(.*)\|$", _PAGE, re.MULTILINE)
    documented = [int(cell) for cell in row[1].split("|")]
    measured = [totals["pass"], totals["fail"], totals["skip"]]
    assert measured == documented, f"the page says {documented}, the suite {measured}"
