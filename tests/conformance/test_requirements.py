"""REQUIREMENTS.md has a row for each MUST, and agrees with the checks."""

import re
from collections import Counter

from arcp_conformance.check import Level
from arcp_conformance.client.checks import CLIENT_CHECKS
from arcp_conformance.runtime.checks import RUNTIME_CHECKS

from tests.conformance.running import SUITE

# How often MUST stands in each section, leaving out the definition of the word in §2.1:
#   awk '/^#+ [0-9]/ {s = $2} {n[s] += gsub(/MUST/, "")} END {for (s in n) print s, n[s]}' TEXT
MUSTS = {
    "v1.0": "4:1 4.1:2 4.2:1 4.3:1 5.1:2 5.2:2 6.1:1 6.2:3 6.3:1 6.4:1 7.1:1 7.2:4 7.4:3 8.2:1 "
    "8.3:2 9.2:1 9.3:4 9.4:2 10.2:2 10.3:1 11:1 14:11",
    "v1.1": "5:1 6.2:1 6.4:2 6.5:1 6.6:1 7.2:1 7.5:2 7.6:3 8.2.1:1 8.4:3 9.1:1 9.3:2 9.4:6 9.5:6 "
    "9.6:3 9.7:3 9.8.1:2 9.8.2:11 9.8.3:1 10:2 11:1 12:1 14:12",
}
CHECKS = {check.id: check for check in [*RUNTIME_CHECKS, *CLIENT_CHECKS]}
ROWS = [
    [cell.strip() for cell in line.split("|")[1:-1]]
    for line in (SUITE / "REQUIREMENTS.md").read_text(encoding="utf-8").splitlines()
    if line.startswith("| v1.")
]


def test_each_must_has_a_row():
    expected = {
        f"{text} §{section}": int(count)
        for text, counts in MUSTS.items()
        for section, count in (entry.split(":") for entry in counts.split())
    }
    assert Counter(row[0] for row in ROWS) == expected


def test_each_row_has_a_check_or_a_reason():
    assert [requirement for _, requirement, checks, why in ROWS if not checks and not why] == []


def test_a_row_names_must_checks_that_cite_its_section():
    wrong = [
        (section, id)
        for section, _, checks, _ in ROWS
        for id in re.findall("`(.+?)`", checks)
        if id not in CHECKS or CHECKS[id].level != Level.MUST or section not in CHECKS[id].sections
    ]
    assert wrong == []


def test_each_check_has_its_own_id_and_a_title():
    assert len(CHECKS) == len(RUNTIME_CHECKS) + len(CLIENT_CHECKS)
    assert [id for id, check in CHECKS.items() if check.title == id] == []


def test_a_check_cites_a_section_unless_it_goes_beyond_the_text():
    for check in CHECKS.values():
        assert bool(check.sections) == (check.level != Level.ROBUST), check.id
        for section in check.sections:
            assert re.fullmatch(r"(v1\.[01]|RFC-0001) §\d+(\.\d+)*", section), check.id
