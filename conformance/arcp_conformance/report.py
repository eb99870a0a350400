"""A run's results as text, Markdown, JSON or JUnit XML."""

import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from arcp_conformance import __version__
from arcp_conformance.check import Check, Spec
from arcp_conformance.runner import Result, Verdict

# A peer's bytes must not drive a terminal, break an XML parser or fail to encode.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_MARKUP = re.compile(r"[\\`*<\[&~]|(?<![^\W_])_")  # an underscore within a word is plain
_LABELS = {
    Spec.V1_1: "v1.1",
    Spec.V1_0: "v1.0 only",
    Spec.RFC1: "RFC-0001",
    Spec.NONE: "no text",
}


@dataclass(frozen=True)
class Report:
    role: str
    peer: str
    transport: str
    seconds: float
    results: list[Result]

    @property
    def totals(self) -> Counter[Verdict]:
        return _count(self.results)

    @property
    def by_basis(self) -> dict[Spec, list[Result]]:
        groups = {spec: [r for r in self.results if r.check.basis is spec] for spec in Spec}
        return {spec: results for spec, results in groups.items() if results}

    @property
    def failures(self) -> dict[Spec, list[Result]]:
        groups = {
            spec: [result for result in results if result.verdict is Verdict.FAIL]
            for spec, results in self.by_basis.items()
        }
        return {spec: results for spec, results in groups.items() if results}


def _count(results: list[Result]) -> Counter[Verdict]:
    return Counter(result.verdict for result in results)


def _tally(results: list[Result]) -> str:
    count = _count(results)
    return (
        f"{count[Verdict.PASS]} passed, {count[Verdict.FAIL]} failed, {count[Verdict.SKIP]} skipped"
    )


def describe(check: Check[Any]) -> str:
    where = f" ({', '.join(check.sections)})" if check.sections else ""
    return f"{check.level:6}  {check.id:32}  {_LABELS[check.basis]:9}  {check.title}{where}"


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _evidence(result: Result) -> list[str]:
    return [f"expected: {result.expected}", f"came:     {result.came}", *result.frames]


def as_text(report: Report) -> str:
    lines = []
    for result in report.results:
        lines.append(f"{result.verdict.upper()}  {describe(result.check)}")
        if result.reason:
            lines.append(f"{'':14}skipped: {result.reason}")
    for spec, failures in report.failures.items():
        lines += ["", f"Failures that rest on {_LABELS[spec]}"]
        for result in failures:
            lines += ["", f"FAIL  {describe(result.check)}"]
            lines += [f"    {line}" for line in _evidence(result)]
    lines += [
        "",
        *(f"{_LABELS[spec]:9}  {_tally(results)}" for spec, results in report.by_basis.items()),
        f"{report.role} {report.peer} over {report.transport}: "
        f"{_tally(report.results)} in {report.seconds:.1f} s",
    ]
    return printable("\n".join(lines) + "\n")


def as_markdown(report: Report) -> str:
    """What failed and what was skipped, without frames or times: a page to keep or to publish."""
    lines = [
        f"# {_literal(report.peer)} as a {report.role}, over {report.transport}",
        "",
        f"arcp-conformance {__version__} wrote this report: {_tally(report.results)}.",
        "",
        *(f"- {_LABELS[spec]}: {_tally(results)}" for spec, results in report.by_basis.items()),
    ]
    for spec, failures in report.failures.items():
        lines += ["", f"## Failures that rest on {_LABELS[spec]}"]
        for result in failures:
            check = result.check
            lines += [
                "",
                f"### `{check.id}`",
                "",
                f"{check.title} ({', '.join([check.level, *check.sections])})",
                "",
                f"- Expected: {_literal(result.expected)}",
                f"- Came: {_literal(result.came)}",
            ]
    if report.totals[Verdict.SKIP]:
        lines += ["", "## Skipped", ""]
    for result in report.results:
        if result.verdict is Verdict.SKIP:
            lines.append(f"- `{result.check.id}`: {_literal(result.reason)}")
    return printable("\n".join(lines) + "\n")


def _literal(text: str) -> str:
    """Text from a peer as one line of Markdown, in which it can be neither a link nor a tag."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))


def as_json(report: Report) -> str:
    def entry(result: Result) -> dict[str, object]:
        check = result.check
        details = {name: getattr(result, name) for name in ("reason", "expected", "came", "frames")}
        return {
            "id": check.id,
            "level": check.level,
            "sections": check.sections,
            "basis": check.basis,
            "title": check.title,
            "verdict": result.verdict,
            "seconds": round(result.seconds, 3),
            **{name: value for name, value in details.items() if value},
        }

    def totals(results: list[Result]) -> dict[Verdict, int]:
        return dict.fromkeys(Verdict, 0) | _count(results)

    document = {
        "suite": __version__,
        "role": report.role,
        "peer": report.peer,
        "transport": report.transport,
        "seconds": round(report.seconds, 3),
        "totals": totals(report.results),
        "totals_by_basis": {spec: totals(results) for spec, results in report.by_basis.items()},
        "checks": [entry(result) for result in report.results],
    }
    return json.dumps(document, indent=2) + "\n"


def as_junit(report: Report) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=f"arcp-conformance: {report.role} {report.peer} over {report.transport}",
        tests=str(len(report.results)),
        failures=str(report.totals[Verdict.FAIL]),
        errors="0",
        skipped=str(report.totals[Verdict.SKIP]),
        time=f"{report.seconds:.3f}",
    )
    for result in report.results:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=f"{report.role}.{result.check.level}",
            name=result.check.id,
            time=f"{result.seconds:.3f}",
        )
        if result.verdict is Verdict.SKIP:
            ElementTree.SubElement(case, "skipped", message=result.reason)
        elif result.verdict is Verdict.FAIL:
            basis = result.check.basis
            message = f"expected {result.expected}; came {result.came} ({_LABELS[basis]})"
            failure = ElementTree.SubElement(case, "failure", message=message, type=basis.value)
            failure.text = "\n".join([describe(result.check), *_evidence(result)])
    ElementTree.indent(root)
    return printable(ElementTree.tostring(root, encoding="unicode")) + "\n"


FORMATS: dict[str, Callable[[Report], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "json": as_json,
    "junit": as_junit,
}
