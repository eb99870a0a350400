"""Running an agent, and turning what it returns or raises into the job's end."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from arcp import forks, raised
from arcp import lease as leases
from arcp.errors import InternalError
from arcp.piecewise import pacing
from arcp.piecewise.heap import Hold
from arcp.runtime.agents import failing
from arcp.runtime.agents.awaiting import UnawaitedCall
from arcp.runtime.agents.context import Context
from arcp.runtime.agents.facilities import Facilities
from arcp.runtime.agents.guard import Guard
from arcp.runtime.agents.output import Output
from arcp.runtime.agents.patience import patiently
from arcp.runtime.agents.recorded_context import DurableContext, RecordedContext
from arcp.runtime.agents.registry import Agent, Unread
from arcp.runtime.calls import verdicts
from arcp.runtime.calls.attempt import Attempt
from arcp.runtime.calls.census import Census
from arcp.runtime.calls.past import Past
from arcp.runtime.calls.strays import Origin, current_origin
from arcp.runtime.core import tracing
from arcp.runtime.core.logfilter import current_job
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.renewal import Renewal

Launch = Callable[[], None]
_Told = list[verdicts.Change] | None  # Only a job that was taken from the store has a list.


class Executor:
    """The one way by which an agent comes to run, for a new job and for a queued one."""

    def __init__(self, facilities: Facilities) -> None:
        self._facilities = facilities
        self._basics = facilities.basics
        self._floods = self._basics.journal.floods
        self._census = Census(self._basics.tasks)

    def begin(self, job: Job, agent: Agent, input: Any, past: Past | None) -> Launch:
        """Take a slot and count an attempt. Call what it returns to start the agent.

        Where the store outlives a crash, do that only once the attempt has committed.
        """
        attempt = Attempt(job, past, self._basics, self._facilities.slots, self._census)
        told = None if past is None else verdicts.stored_in(past.memos)
        return partial(self._launch, attempt, agent, input, told)

    def _launch(self, attempt: Attempt, agent: Agent, input: Any, told: _Told) -> None:
        if not attempt.job.over:
            attempt.launch(self._run(attempt, agent, input, told))

    async def _run(self, attempt: Attempt, agent: Agent, input: Any, told: _Told) -> None:
        job = attempt.job
        current_job.set(job.id)
        output = Output(job, self._basics.timestamps, self._basics.settings.limits)
        spec = job.row.spec
        recorded = spec.retries or spec.durable
        hold = value = None
        generation = forks.generation
        try:
            if spec.quota or told is not None:
                await self._bind_to_quota(attempt, told)
            if job.row.principal in self._floods.flooding:
                await self._floods.wait(job.row.principal)
            if spec.lease and leases.may_be_slow(spec.lease):
                await pacing.turn(job.row.principal)  # `ctx.authorize` cannot wait for a turn.
            if job.row.state.renew_at is not None:
                await Renewal(job, self._facilities.vault, self._basics).keep_up()
            if type(input) is Unread:
                hold = Hold()
                input = await pacing.run(agent.decode_in_steps(input.data, hold), job.row.principal)
            kind = _prepare_replay(attempt, output) if recorded else Context
            ctx = kind(attempt, output, self._facilities, Guard)
            current_origin.set(Origin(ctx))
            with tracing.job_span(job.row, with_principal=self._basics.settings.trace_principal):
                try:
                    value = await agent.run(input, ctx)
                finally:
                    forks.end_if_child(generation)
                    attempt.agent_returned()
                if type(value) is UnawaitedCall:
                    value.refuse("was returned")
                if recorded:
                    attempt.calls.agent_returned()
                await output.finish(value)
        except asyncio.CancelledError as error:
            attempt.agent_raised(error)
            if not job.over and attempt.task is not None and not attempt.task.cancelling():
                failing.log(job, error)  # Only the traceback says what it was waiting for.
            job.fail(InternalError("the agent was cancelled from within its own process"))
            raise
        except BaseException as error:
            is_collected = isinstance(error, GeneratorExit) and not attempt.is_current()
            if is_collected or raised.is_from_a_signal(error):
                raise
            job.fail(failing.as_failure(job, error))
            attempt.agent_raised(error)
        finally:
            if not job.over:
                job.fail(InternalError("the agent failed with an error that cannot be reported"))
            attempt.task_ending()
            if hold is not None:
                del input, value  # A traceback may keep this frame.
                hold.release()

    async def _bind_to_quota(self, attempt: Attempt, told: _Told) -> None:
        job, spending = attempt.job, self._basics.spending
        principal, spec = job.row.principal, job.row.spec
        if told is not None:
            spec.quota = await spending.policy.today(principal, spec.quota)
        if spec.quota:
            if not spending.knows(principal):
                await patiently(partial(spending.learn, principal))
            job.on_stop(spending.keep_up(principal))
        if spec.durable and (spec.quota or told):
            job.verdicts = verdicts.Verdicts(attempt.calls, self._basics, told or [])
            job.on_stop(partial(setattr, job, "verdicts", None))  # The two refer to each other.


def _prepare_replay(attempt: Attempt, output: Output) -> type[Context]:
    attempt.enter_scope()
    attempt.calls.effects.result = output
    if attempt.streamed is not None:
        output.go_on_from(attempt.streamed)
    return DurableContext if attempt.job.row.spec.durable else RecordedContext
