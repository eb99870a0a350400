"""The agent of a rerun's child that takes the result of an earlier child."""

from dataclasses import replace
from typing import Any

from msgspec import Raw

from arcp.runtime.agents.context import Context
from arcp.runtime.agents.registry import Agent
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules import kept


def in_place_of(agent: Agent, job: Job, memo: bytes) -> Agent:
    async def give(input: Any, ctx: Context) -> Raw | None:
        value = kept.decode(memo)
        job.report("kept", f"the job takes its result from {job.row.spec.rerun_of}")
        if value.data:
            return Raw(value.data)
        piece = value.streamed.decode() if value.is_text else value.streamed
        await ctx.write(piece, content_type=value.content_type)
        return None

    return replace(agent, run=give)
