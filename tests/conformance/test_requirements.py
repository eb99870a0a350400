"""REQUIREMENTS.md has a row for each MUST, and agrees with the checks."""

import re
from collections import Counter

from arcp_conformance.check import Level
from arcp_conformance.client.checks import CLIENT_CHECKS
from arcp_conformance.runtime.checks import RUNTIME_CHECKS

from tests.conformance.running import SUITE
from tests.support.serving import ROOT

# How often MUST stands in each section, leaving out the definition of the word in §2.1:
#   awk '/^#+ [0-9]/ {s = $2} {n[s] += gsub(/MUST/, "")} END {for (s in n) print s, n[s]}' TEXT
MUSTS = {
    "v1.0": "4:1 4.1:2 4.2:1 4.3:1 5.1:2 5.2:2 6.1:1 6.2:3 6.3:1 6.4:1 7.1:1 7.2:4 7.4:3 8.2:1 "
    "8.3:2 9.2:1 9.3:4 9.4:2 10.2:2 10.3:1 11:1 14:11",
    "v1.1": "5:1 6.2:1 6.4:2 6.5:1 6.6:1 7.2:1 7.5:2 7.6:3 8.2.1:1 8.4:3 9.1:1 9.3:2 9.4:6 9.5:6 "
    "9.6:3 9.7:3 9.8.1:2 9.8.2:11 9.8.3:1 10:2 11:1 12:1 14:12",
}
# How many of those bind only under a condition, or have an exception.
CONDITIONAL = {
    "v1.0": "4.3:1 9.4:1 11:1 14:3",
    "v1.1": "6.5:1 7.5:1 9.4:1 9.5:1 9.7:1 9.8.2:3 14:3",
}
CHECKS = {check.id: check for check in [*RUNTIME_CHECKS, *CLIENT_CHECKS]}
ROWS = [
    [cell.strip() for cell in line.split("|")[1:-1]]
    for line in (SUITE / "REQUIREMENTS.md").read_text(encoding="utf-8").splitlines()
    if line.startswith("| v1.")
]


def by_section(table):
    return {
        f"{text} §{section}": int(count)
        for text, counts in table.items()
        for section, count in (entry.split(":") for entry in counts.split())
    }


def test_each_must_has_a_row():
    assert Counter(row[0] for row in ROWS) == by_section(MUSTS)


def test_a_conditional_rule_keeps_its_condition():
    sections = [row[0] for row in ROWS if re.search(r"(?i)\b(if|unless)\b", row[1])]
    assert Counter(sections) == by_section(CONDITIONAL)


def test_what_is_not_checked_says_whether_the_wire_can_show_it():
    assert [why for *_, why in ROWS if why and not why.startswith(("Hidden: ", "Open: "))] == []


def test_no_section_that_arcp_departs_from_claims_to_be_checked_in_full():
    """arcp passes every check, so each of its departures is in something that is not checked."""
    page = (ROOT / "docs" / "conformance.md").read_text(encoding="utf-8")
    departures = page.partition("## Where arcp departs from the text")[2]
    sections = {
        f"{text} {section}"
        for text, cell in re.findall(r"^\| (v1\.[01]) (.+?) \|", departures, re.MULTILINE)
        for section in re.findall(r"§[\d.]+", cell)
    }
    assert sections
    in_full = {row[0] for row in ROWS} - {section for section, *_, why in ROWS if why}
    assert sections & in_full == set()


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
