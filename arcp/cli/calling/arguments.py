"""Parameters that several commands take. The shell completes them by asking the runtime."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from arcp.cli.calling.client import Client
from arcp.cli.calling.lookup import newest
from arcp.cli.exits import Failure
from arcp.cli.parsing.declarations import Argument, Option
from arcp.client.session import Session
from arcp.errors import ARCPError

Offers = list[tuple[str, str]]  # Each is a word and its description.
Completer = Callable[[click.Context, click.Parameter, str], "list[CompletionItem]"]

_COMPLETION_TIMEOUT = 2.0


def _completer(ask: Callable[[Session], Awaitable[Offers]]) -> Completer:
    async def fetch(client: Client) -> Offers:
        async with asyncio.timeout(_COMPLETION_TIMEOUT), client.connect() as session:
            return await ask(session)

    def complete(context: click.Context, _: click.Parameter, begun: str) -> "list[CompletionItem]":
        typed = context.params
        client = Client(
            url=typed.get("url"),
            token=typed.get("token"),
            ca=typed.get("ca"),
            proxy=typed.get("proxy"),
            secrets_need_tls=bool(typed.get("secrets_need_tls")),
        )
        logging.disable(logging.WARNING)  # A line on stderr would land in what is being typed.
        try:
            offers = asyncio.run(fetch(client))
        except (ARCPError, Failure, TimeoutError):
            return []
        finally:
            logging.disable(logging.NOTSET)
        # Some shells evaluate what they are offered, so only plain words pass.
        return [
            CompletionItem(word, help=re.sub(r"[^\w .,@-]", "", about))
            for word, about in offers
            if word.startswith(begun) and re.fullmatch(r"[\w.@-][\w.@=-]*", word)
        ]

    return complete


@_completer
async def complete_agent(session: Session) -> Offers:
    return [(one.name, (one.description or "").partition("\n")[0]) for one in session.agents]


@_completer
async def complete_job(session: Session) -> Offers:
    return [(job.id, f"{job.agent} {job.status}") for job in await newest(session, 50)]


@_completer
async def complete_label(session: Session) -> Offers:
    jobs = await newest(session, 50)
    return sorted({(f"{key}={value}", "") for job in jobs for key, value in job.labels.items()})


@_completer
async def complete_principal(session: Session) -> Offers:
    return sorted({(job.principal, "") for job in await newest(session, 50) if job.principal})


def complete_among(words: Sequence[str]) -> Completer:
    return lambda _context, _parameter, begun: [
        CompletionItem(word) for word in words if word.startswith(begun)
    ]


JOB = Argument("job", help="A job's id, or `last` for the newest.", shell_complete=complete_job)
APP = Option("--app", metavar="APP", help="Run it in this process, with no server.")
OUTPUT_FILE = Option(
    "--output",
    "-o",
    "file",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Write it there, whole or not at all.",
)


def grant_options(section: str) -> tuple[Option, ...]:
    return (
        Option(
            "--lease",
            metavar="NS=GLOB",
            multiple=True,
            help="Grant this, or an @FILE. Repeatable.",
            section=section,
        ),
        Option("--grant-needs", help="Also grant what the agent asks for.", section=section),
        Option(
            "--budget",
            metavar="USD:5",
            multiple=True,
            help="What it may spend. Repeatable.",
            section=section,
        ),
    )
