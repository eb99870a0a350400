"""The commands, arguments and flags, read from `--help`, whichever library prints it."""

import io
import os
import pkgutil
import re
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from unittest import mock

FLAG = r"--?[a-z][\w-]*"
# A placeholder is a list of choices, or a word in capitals that no sentence goes on from.
VALUE = r"[<{\[][\w|,]+[>}\]]|[A-Z\[][^a-z\s]*"
OPTION = re.compile(
    rf"(?P<flags>{FLAG}(?:(?:(?: \S+)?, | / | +){FLAG})*)"
    rf"(?: +(?P<value>{VALUE})(?=$|  | \[))?"
)


class Program:
    """An installed program, run in this process so that hundreds of runs take little time."""

    def __init__(self, name, entry_point):
        self.name = name
        self._main = pkgutil.resolve_name(entry_point)

    def run(self, *arguments, variables=None):
        """All that it prints."""
        environment = {"COLUMNS": "200", "NO_COLOR": "1"} | (variables or {})
        with (
            io.TextIOWrapper(io.BytesIO(), encoding="utf-8") as printed,
            mock.patch.object(sys, "argv", [self.name, *arguments]),
            mock.patch.dict(os.environ, environment, clear=True),
            redirect_stdout(printed),
            redirect_stderr(printed),
        ):
            with suppress(SystemExit):
                self._main()
            printed.seek(0)
            return printed.read()


def read(programs):
    found = {}
    for program in programs:
        found |= _command(program, [])
    return found


def _command(program, words):
    name = " ".join([program.name, *words])
    text = program.run(*words, "--help")
    usage = re.search(rf"[Uu]sage: {name}(.*)", text)[1]
    rows = list(_rows(text))
    found = {}
    for _, row in rows:
        if option := OPTION.match(row):
            for flag in re.findall(rf"(?<!\S){FLAG}", option["flags"]):
                found[f"{name} {flag}"] = _option_facts(flag, option, row)

    subcommands = [row.split()[0] for heading, row in rows if heading == "Commands"]
    if listed := re.search(r"\{([a-z,]+)\} \.\.\.", usage):
        subcommands = listed[1].split(",")
    for subcommand in subcommands:
        found |= _command(program, [*words, subcommand])
    required = [row for _, row in rows if OPTION.match(row) and re.search(r"required\]", row)]
    found[name] = ["has commands"] if subcommands else [_arguments(usage, required)]
    return found


def _rows(text):
    """Each row of the help's tables as one line, with its table's heading."""
    heading, row = None, None
    for line in text.splitlines():
        line = re.sub(r"^│[ *]", "  ", line).rstrip("│ ")
        if row is not None and re.match(r" {9,}\S", line):
            row += "  " + line.strip()
            continue
        if row is not None:
            yield heading, row
        row = line.strip() if line.startswith("  ") else None
        if title := re.match(r"╭─ (.+?) ─|(\S.*):$", line):
            heading = title[1] or title[2]
    if row is not None:
        yield heading, row


def _option_facts(flag, option, row):
    value, row = option["value"], " ".join(row.split())
    facts = ["takes a value" if value else "switch"]
    if not flag.startswith("--") and (long := re.search(r"--[\w-]+", option["flags"])):
        facts.append(f"short for {long[0]}")
    if value and re.search(r"[|,]", value):
        facts += [f"accepts {choice}" for choice in re.findall(r"\w+", value)]
    facts += [f"variable {name}" for name in re.findall(r"(?:env var: |\$)(ARCP_\w+)", row)]
    if default := re.search(r"\[default: ([^;\]]+)|\(default (\w+)\)", row):
        facts.append(f"default {default[1] or default[2]}")
    return facts


def _arguments(usage, required_options):
    """The usage line as a signature, so that one rule judges functions and commands."""
    without_options = re.sub(r"\[(-.*?|OPTIONS)\]", "", usage)
    parameters = []
    for bracket, name in re.findall(r"(\[?)\b([A-Z]+)\b", without_options):
        parameters.append(f"{name}=..." if bracket else name)
    if parameters:
        parameters.append("/")
    if required_options:
        parameters.append("*")
        parameters += [OPTION.match(row)["flags"].split("-")[-1] for row in required_options]
    return f"def ({', '.join(parameters)})"
