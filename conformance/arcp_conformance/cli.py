"""The `arcp-conformance` command."""

import argparse
import asyncio
import functools
import math
import os
import re
import sys
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from arcp_conformance import __version__
from arcp_conformance.check import Check, Level, Spec, Unusable
from arcp_conformance.client.checks import CLIENT_CHECKS
from arcp_conformance.client.target import ClientTarget
from arcp_conformance.link import ChildLink
from arcp_conformance.report import FORMATS, Report, as_text, describe, printable
from arcp_conformance.runner import Verdict, run_checks
from arcp_conformance.runtime.checks import RUNTIME_CHECKS
from arcp_conformance.runtime.target import RuntimeTarget
from arcp_conformance.transcript import masked_url

PASSED, FAILED, USAGE, UNUSABLE, INTERRUPTED = 0, 1, 2, 3, 130
_PADDING = " \t\r\n\v\f\x1a\u00a0\u200b\ufeff"
_CHECKS: dict[str, Sequence[Check[Any]]] = {"runtime": RUNTIME_CHECKS, "client": CLIENT_CHECKS}


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _token(text: str) -> str:
    """Without the line end, byte order mark or `Bearer ` that it was saved with."""
    token = re.sub(r"(?i)\Abearer\s", "", text.lstrip(_PADDING))
    return token.strip(_PADDING).replace("\r\n", "\n")


def _parser() -> argparse.ArgumentParser:
    choosing = argparse.ArgumentParser(add_help=False)
    add = choosing.add_argument
    add("--only", action="append", metavar="GLOB", help="only these checks, as in 'resume.*'")
    add("--skip", action="append", metavar="GLOB", default=[], help="leave these checks out")
    add("--level", action="append", type=str.upper, choices=[level.value for level in Level])
    add(
        "--spec",
        action="append",
        choices=[spec.value for spec in Spec],
        help="only the checks whose rule stands in this text; the ROBUST ones stand in none",
    )

    running = argparse.ArgumentParser(add_help=False, parents=[choosing])
    add = running.add_argument
    add("--timeout", type=_seconds, default=10, help="seconds for each wait (default 10)")
    add("--jobs", type=_count, help="checks at once (default 24 for a URL, 6 for a command)")
    add("--format", choices=list(FORMATS), default="text")
    add("--output", type=Path, metavar="FILE", help="write the report here, and text to stdout")

    parser = argparse.ArgumentParser(
        prog="arcp-conformance", description="Judge an ARCP runtime or client by its frames."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    roles = parser.add_subparsers(dest="role", required=True)

    add = roles.add_parser(
        "runtime",
        parents=[running],
        usage="arcp-conformance runtime [options] (URL | -- COMMAND...)",
        help="test a runtime that hosts the sample agents",
    ).add_argument
    add("url", nargs="?", metavar="URL", help="ws:// or wss://; for stdio, give a command instead")
    add("--token", type=_token, default=os.environ.get("ARCP_TOKEN"), help="default: $ARCP_TOKEN")
    add(
        "--other-token",
        type=_token,
        help="the token of a second principal, for the isolation checks",
    )

    roles.add_parser(
        "client",
        parents=[running],
        usage="arcp-conformance client [options] -- COMMAND...",
        help="test a client, through a driver program",
    ).add_argument("--stdio", action="store_true", help="have the client use stdio, not WebSocket")

    roles.add_parser("list", parents=[choosing], help="print the checks")
    return parser


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _parser()
    split = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_args(argv[:split])
    options.command = argv[split + 1 :]
    if options.role == "client" and not options.command:
        parser.error("client needs the driver's command after --")
    if options.role == "runtime":
        if bool(options.url) == bool(options.command):
            parser.error("runtime needs either a URL or a command after --")
        if options.url and not options.url.startswith(("ws://", "wss://")):
            parser.error(f"{masked_url(options.url)!r} is not a ws:// or wss:// URL")
        if options.other_token and options.other_token == options.token:
            parser.error("--other-token must belong to another principal than --token")
    checks = _CHECKS.get(options.role, [*RUNTIME_CHECKS, *CLIENT_CHECKS])
    for glob in [*(options.only or []), *options.skip]:
        if not any(fnmatchcase(check.id, glob) for check in checks):
            parser.error(f"no check matches {glob!r}; see `arcp-conformance list`")
    options.checks = [
        check
        for check in checks
        if any(fnmatchcase(check.id, glob) for glob in options.only or ["*"])
        and not any(fnmatchcase(check.id, glob) for glob in options.skip)
        and check.level in (options.level or list(Level))
        and check.specs.intersection(options.spec or Spec)
    ]
    if not options.checks:
        parser.error("these options leave no check to run")
    return options


async def _judge(options: argparse.Namespace) -> Report:
    started = time.monotonic()
    target: RuntimeTarget | ClientTarget
    if options.role == "runtime":
        address = options.url or options.command
        target = RuntimeTarget(address, options.token, options.other_token, options.timeout)
    else:
        start_driver = functools.partial(ChildLink.spawn, options.command)
        target = ClientTarget(start_driver, options.stdio, options.timeout)
    async with target:
        at_once = options.jobs or (6 if options.command else 24)
        results = await run_checks(options.checks, target, at_once)
    transport = "stdio" if target.stdio else "WebSocket"
    return Report(options.role, target.name, transport, time.monotonic() - started, results)


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"  # a report has § and whatever the peer sent
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def _stop(status: int, why: object) -> int:
    print(printable(f"arcp-conformance: {why}"), file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(list(sys.argv[1:] if argv is None else argv))
    if options.role == "list":
        _write("".join(f"{describe(check)}\n" for check in options.checks))
        return PASSED
    try:
        report = asyncio.run(_judge(options))
    except Unusable as error:
        return _stop(UNUSABLE, error)
    except KeyboardInterrupt:
        return _stop(INTERRUPTED, "interrupted")
    rendered = FORMATS[options.format](report)
    _write(as_text(report) if options.output else rendered)
    if options.output:
        try:
            options.output.write_text(rendered, encoding="utf-8")
        except OSError as error:
            return _stop(USAGE, f"cannot write {options.output}: {error.strerror}")
    if report.totals[Verdict.FAIL]:
        return FAILED
    if not report.totals[Verdict.PASS]:
        return _stop(UNUSABLE, "every check was skipped, so nothing was shown")
    return PASSED
