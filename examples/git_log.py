"""A program as an agent.

arcp run git-log '{"count": 5}' --app examples/git_log.py --grant-needs

It asks for the current directory. For another repository, add --lease fs.read=PATH.
"""

import os
from dataclasses import dataclass

import arcp

runtime = arcp.Runtime()


@dataclass
class Query:
    repository: str = "."
    count: int = 20


def git_log(query: Query, ctx: arcp.Context) -> list[str]:
    """List a repository's latest commits."""
    repository = os.path.realpath(query.repository)
    ctx.authorize("fs.read", repository)  # the lease cannot see what a program opens
    return ["git", "-C", repository, "log", "--format=%h %s", f"--max-count={query.count}"]


runtime.command("git-log", git_log, needs={"fs.read": "."})
