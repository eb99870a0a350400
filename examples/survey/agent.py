"""An agent that surveys a source tree, reading only what its lease allows.

arcp run survey '{"root": "/data"}' --lease 'fs.read=/data/**' --app examples/survey/agent.py
"""

import asyncio
import codecs
import csv
import hashlib
import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields
from pathlib import PurePath
from typing import Literal

import arcp

runtime = arcp.Runtime()

LANGUAGES = {
    suffix: language
    for language, suffixes in {
        "C": ".c .h",
        "C#": ".cs",
        "C++": ".cc .cpp .cxx .hpp",
        "CSS": ".css .scss",
        "Go": ".go",
        "HTML": ".htm .html",
        "Java": ".java",
        "JavaScript": ".cjs .js .jsx .mjs",
        "JSON": ".json",
        "Kotlin": ".kt",
        "Markdown": ".md",
        "PHP": ".php",
        "Python": ".py .pyi",
        "reStructuredText": ".rst",
        "Ruby": ".rb",
        "Rust": ".rs",
        "Shell": ".bash .sh",
        "SQL": ".sql",
        "Swift": ".swift",
        "Text": ".txt",
        "TOML": ".toml",
        "TypeScript": ".ts .tsx",
        "XML": ".xml",
        "YAML": ".yaml .yml",
    }.items()
    for suffix in suffixes.split()
}
WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
AT_ONCE = 32
LARGE = 4 * 1024**2

Kind = Literal["utf-8", "other encoding", "binary", "unreadable"]


@dataclass
class Request:
    root: str
    skip: tuple[str, ...] = ()  # names of directories
    top: int = 5


@dataclass
class File:
    path: str
    kind: Kind
    bytes: int = 0
    lines: int = 0  # line feeds, as `wc -l` counts; none in a binary file
    sha256: str = ""


@dataclass
class Language:
    name: str
    files: int = 0
    lines: int = 0
    bytes: int = 0


@dataclass
class Duplicates:
    paths: list[str]
    wasted_bytes: int


@dataclass
class Report:
    root: str
    files: int
    lines: int
    bytes: int
    kinds: dict[str, int]
    languages: list[Language]
    largest: list[File]
    duplicates: list[Duplicates]
    listing: arcp.ArtifactRef


@runtime.agent
async def survey(request: Request, ctx: arcp.Context) -> Report:
    """Count a tree's files and lines by language, and find its largest and repeated files."""
    root = os.path.realpath(request.root)
    paths = await ctx.fs.glob(os.path.join(root, "**"))
    if not paths and not os.path.isdir(root):
        raise arcp.InvalidRequest(f"{printable(request.root)} is not a directory")
    paths = [
        path for path in paths if set(path[len(root) :].split("/")[:-1]).isdisjoint(request.skip)
    ]
    files: list[File] = []
    for start in range(0, len(paths), AT_ONCE):
        files += await asyncio.gather(*(read(ctx, root, p) for p in paths[start : start + AT_ONCE]))
        await ctx.progress(len(files), len(paths), units="files", message=files[-1].path)
    return Report(
        root=printable(root),
        files=len(files),
        lines=sum(file.lines for file in files),
        bytes=sum(file.bytes for file in files),
        kinds=dict(Counter(file.kind for file in files)),
        languages=by_language(files),
        largest=sorted(files, key=lambda file: -file.bytes)[: request.top],
        duplicates=duplicates(files)[: request.top],
        listing=await ctx.put_artifact(as_csv(files), content_type="text/csv"),
    )


async def read(ctx: arcp.Context, root: str, path: str) -> File:
    name = printable(os.path.relpath(path, root))
    try:
        if os.path.getsize(path) <= LARGE:
            return measure(name, [await ctx.fs.read_bytes(path)])
        ctx.authorize("fs.read", path)  # the same check, for a file too large to hold
        with open(path, "rb") as file:
            return await asyncio.to_thread(measure, name, iter(lambda: file.read(LARGE), b""))
    except (OSError, arcp.PermissionDenied):
        return File(name, "unreadable")


def measure(name: str, blocks: Iterable[bytes]) -> File:
    file = File(name, "utf-8")
    digest, decoder = hashlib.sha256(), codecs.getincrementaldecoder("utf-8")()

    def check(block: bytes) -> None:
        try:
            if file.kind == "utf-8":
                decoder.decode(block, final=not block)
        except UnicodeDecodeError:
            file.kind = "other encoding"

    for block in blocks:
        if not file.bytes and b"\0" in block[:8000] and not block.startswith(WIDE_MARKS):
            file.kind = "binary"
        check(block)
        digest.update(block)
        file.bytes += len(block)
        file.lines += 0 if file.kind == "binary" else block.count(b"\n")
    check(b"")
    file.sha256 = digest.hexdigest()
    return file


def by_language(files: list[File]) -> list[Language]:
    found: dict[str, Language] = {}
    for file in files:
        name = LANGUAGES.get(PurePath(file.path).suffix.lower(), "Other text")
        if file.kind in ("binary", "unreadable"):
            name = file.kind.title()
        language = found.setdefault(name, Language(name))
        language.files += 1
        language.lines += file.lines
        language.bytes += file.bytes
    return sorted(found.values(), key=lambda language: -language.lines)


def duplicates(files: list[File]) -> list[Duplicates]:
    alike = defaultdict(list)
    for file in files:
        if file.bytes:
            alike[file.sha256].append(file)
    groups = [
        Duplicates([file.path for file in group], group[0].bytes * (len(group) - 1))
        for group in alike.values()
        if len(group) > 1
    ]
    return sorted(groups, key=lambda group: -group.wasted_bytes)


def as_csv(files: list[File]) -> str:
    sheet = io.StringIO()
    csv.writer(sheet).writerows([[one.name for one in fields(File)], *map(astuple, files)])
    return sheet.getvalue()


def printable(path: str) -> str:
    """A file's name need not be UTF-8, and may hold control characters."""
    name = os.fsencode(path).decode(errors="backslashreplace")
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in name)
