"""Running an agent, and turning what it returns or raises into the job's end."""

import asyncio
import logging
import traceback
from typing import TYPE_CHECKING, Any

from arcp.errors import ARCPError, InternalError
from arcp.runtime.agents.context import Context
from arcp.runtime.agents.output import Output
from arcp.runtime.agents.registry import Agent
from arcp.runtime.core import tracing
from arcp.runtime.core.logfilter import current_job

if TYPE_CHECKING:
    from arcp.runtime.jobs.job import Job

logger = logging.getLogger("arcp.runtime")


async def run(job: "Job", agent: Agent, input: Any) -> None:
    current_job.set(job.id)
    output = Output(job)
    try:
        with tracing.job_span(job.row):
            try:
                value = await agent.run(input, Context(job, output))
            finally:
                job.returned = True
            await output.finish(value)
    except asyncio.CancelledError:
        job.fail(InternalError("the agent was cancelled from within its own process"))
        raise
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        job.fail(_as_failure(job, error))
    finally:
        if not job.over:
            job.fail(InternalError("the agent failed with an error that cannot be reported"))
        job.node.forget_agent(job.task)


def _as_failure(job: "Job", error: BaseException) -> ARCPError:
    cause = error
    while isinstance(cause, BaseExceptionGroup):  # of the agent's own task group
        cause = cause.exceptions[0]
    if isinstance(cause, ARCPError) and hasattr(cause, "details"):  # or it skipped `__init__`
        return cause
    extra = {"job_id": job.id}
    if job.secrets:
        text = "".join(traceback.format_exception(error)).encode(errors="backslashreplace")
        logger.error("job %s failed\n%s", job.id, job.redact(text).decode(), extra=extra)
    else:
        logger.error("job %s failed", job.id, exc_info=error, extra=extra)
    summary = traceback.format_exception_only(cause)[-1].strip()
    return InternalError(f"the agent raised {summary}")
