"""JSON and TOML as editors and shells really save them."""

import codecs
import json
import re
import sys
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from arcp.cli.exits import Failure

# A UTF-32 mark may begin with a UTF-16 one, so it is tried first.
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}
_LOOKALIKES = {
    "`": "a backtick; remove any Markdown fence",
    "\u201c\u201d\u2018\u2019\u201e": "a curly quote; use straight quotes",
    "\u00a0\u202f\u2009": "a non-breaking space; use a plain one",
    "\u200b\ufeff": "an invisible character; delete it",
}


def read(source: str | Path) -> tuple[str, str]:
    """The text of a file, or of stdin for `-`, and its name for messages."""
    if source == "-":
        # An interrupted read of sys.stdin itself would still hold its lock at the exit.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
            return decode(stdin.read(), "stdin"), "stdin"
    return decode(Path(source).expanduser().read_bytes(), str(source)), str(source)


def decode(data: bytes, name: str) -> str:
    """UTF-8, -16 or -32, with or without a mark. A legacy code page cannot be told from another."""
    encoding = _encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Failure(
            f"{name}, line {line}: the byte 0x{error.object[error.start]:02x} is not valid "
            f"{error.encoding.upper()}; save the file as UTF-8"
        ) from None


def _encoding(data: bytes) -> str:
    for encoding, marks in _BYTE_ORDER_MARKS.items():
        if data.startswith(marks):
            return encoding
    # Without a mark, the zero bytes of a first character in ASCII tell (RFC 4627 §3).
    match list(data[:4]):
        case [0, 0, _, _]:
            return "utf-32-be"
        case [0, _] | [0, _, _, _]:
            return "utf-16-be"
        case [_, 0, 0, 0]:
            return "utf-32-le"
        case [_, 0] | [_, 0, _, _]:
            return "utf-16-le"
        case _:
            return "utf-8"


def parse_json(text: str, name: str) -> msgspec.Raw:
    """`text`, checked and compact, with each number as it was written."""

    def unique(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"the key {key!r} appears twice in one object")

    def not_a_number(word: str) -> NoReturn:
        raise ValueError(f"{word} is not a JSON number")

    text = _tidy(text)
    if not text.strip():
        raise Failure(f"{name} is empty; it should hold JSON")
    try:
        json.loads(text, object_pairs_hook=unique, parse_constant=not_a_number, parse_int=str)
        return msgspec.Raw(msgspec.json.format(text.encode(), indent=-1))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise Failure(f"{name} is not JSON: {place}: {_json_problem(error)}") from None
    except RecursionError:
        raise Failure(f"{name} is nested too deeply") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise Failure(f"{name} is not valid JSON: {error}") from None


def parse_toml(text: str, name: str) -> dict[str, Any]:
    text = _tidy(text)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # The line itself is not shown, since it may hold a secret.
        found = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1 if found else -1]
        message = f"{name} is not TOML: {error}"
        if hint := _lookalike(line) or _toml_hint(line, str(error)):
            message += f": {hint}"
        raise Failure(message) from None


def _tidy(text: str) -> str:
    """Unify line endings, and drop a second byte order mark and DOS's end-of-file mark."""
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff").rstrip("\x1a\0"))


def _lookalike(text: str) -> str:
    found = (what for marks, what in _LOOKALIKES.items() if any(mark in text for mark in marks))
    return next(found, "")


def _json_problem(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if error.msg.startswith("Invalid \\"):
        return "a backslash must be doubled, as in C:\\\\data"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if before.endswith(",") and rest.startswith(("}", "]")):
        return "a comma before the closing bracket"
    if error.msg == "Extra data":
        return "more follows the first value; put several values in a [list]"
    if rest.startswith("'") or (error.msg.startswith("Expecting property") and rest[:1].isalpha()):
        return 'names and text need "double quotes" (did the shell remove them?)'
    return _lookalike(rest[:1]) or error.msg.removesuffix(" at").lower()


def _toml_hint(line: str, problem: str) -> str:
    if "overwrite" in problem or "twice" in problem:
        return "it is set twice"
    unquoted = re.sub(r""""(?:[^"\\]|\\.)*"|'[^']*'|#.*""", "", line)
    if unquoted.count("{") > unquoted.count("}"):
        return "a { table } must end on its line; for several lines, give it a [heading] instead"
    if "\\" in line:
        return "put a path with backslashes in 'single quotes'"
    if re.match(r"""[^=]+=\s*[^\s"'\[{]""", line):
        return 'text needs quotes, as in ttl = "10m"'
    return "" if "=" in line or "[" in line else "a line is key = value, [table] or # comment"
