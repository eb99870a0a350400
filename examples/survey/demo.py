"""Start a runtime on loopback, run the survey agent over a WebSocket, and print its report."""

import argparse
import asyncio
import dataclasses
import sys
import sysconfig
import time
from pathlib import Path

import msgspec
from agent import Report, Request, runtime
from rich.console import Console
from rich.filesize import decimal as size
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table

import arcp

NOT_THE_LIBRARY = ("site-packages", "dist-packages", "__pycache__")


async def run_survey(root: Path, skip: tuple[str, ...], listing: Path | None) -> Report:
    stderr = Console(stderr=True, markup=False, highlight=False)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    async with runtime.serve("127.0.0.1", 0) as server, arcp.connect(server.url) as session:
        started = time.monotonic()
        request = Request(str(root), skip)
        job = await session.submit("survey", request, lease={"fs.read": [f"{root}/**"]})
        stderr.print(f"{job.id} on {server.url}", style="dim")
        if skip:
            stderr.print(f"Leaving out {', '.join(skip)}", style="dim")
        with Progress(
            *columns, console=stderr, transient=True, disable=not stderr.is_terminal
        ) as progress:
            bar = progress.add_task("Reading", total=None)
            async for event in job.events():
                if isinstance(event, arcp.events.Progress):
                    progress.update(bar, completed=event.current, total=event.total)
        report = await job.result(Report)
        if listing is not None:
            await session.save_artifact(report.listing, listing)
        stderr.print(f"Done in {time.monotonic() - started:.1f} s", style="dim")
        return report


def show(report: Report, listing: Path | None) -> None:
    console = Console(markup=False, emoji=False, highlight=False)

    def table(first: str, *numbers: str) -> Table:
        columns = (Column(heading, justify="right", no_wrap=True) for heading in numbers)
        return Table(Column(first, overflow="fold"), *columns, box=None, pad_edge=False)

    languages = table("Language", "Files", "Lines", "Size")
    for name, files, lines, total in map(dataclasses.astuple, report.languages):
        languages.add_row(name, f"{files:,}", f"{lines:,}", size(total))
    largest = table("Largest files", "Size")
    for file in report.largest:
        largest.add_row(file.path, size(file.bytes))
    repeated = table("Duplicates", "Copies", "Wasted")
    for group in report.duplicates:
        repeated.add_row(group.paths[0], str(len(group.paths)), size(group.wasted_bytes))

    totals = f"{report.files:,} files, {report.lines:,} lines, {size(report.bytes)}"
    console.print(f"\n{report.root}: {totals}", style="bold", soft_wrap=True)
    console.print(", ".join(f"{count:,} {kind}" for kind, count in report.kinds.items()))
    for part in (languages, largest, repeated):
        if part.row_count:
            console.print("", part)
    where = f"saved as {listing}" if listing else "--listing FILE saves it"
    console.print(
        f"\nThe full listing is an artifact of {size(report.listing.size or 0)}; {where}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    library = sysconfig.get_path("stdlib")
    parser.add_argument("dir", nargs="?", type=Path, help=f"default: {library}")
    parser.add_argument("--listing", type=Path, metavar="FILE", help="save every file's row as CSV")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    arguments = parser.parse_args()
    root, skip = (arguments.dir, ()) if arguments.dir else (Path(library), NOT_THE_LIBRARY)
    if not root.is_dir():
        parser.error(f"{arguments.dir} is not a directory")
    try:
        report = asyncio.run(run_survey(root.resolve(), skip, arguments.listing))
    except (arcp.ARCPError, OSError) as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    if arguments.json:
        print(msgspec.json.encode(report).decode())
    else:
        show(report, arguments.listing)


if __name__ == "__main__":
    main()
