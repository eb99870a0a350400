"""Whether a runtime's schedules can start jobs. It opens no store, so it can precede a start."""

import logging
import time

from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.agents.registry import Registry
from arcp.runtime.core.settings import Settings
from arcp.runtime.rules import inputs
from arcp.runtime.rules.plan import Planner
from arcp.runtime.rules.schedules import Schedule, Schedules, naming
from arcp.runtime.service.ticks import caller_of, may_pass

logger = logging.getLogger("arcp.runtime")


async def require_usable(
    schedules: Schedules, settings: Settings, registry: Registry, *, shared: bool
) -> None:
    """With a `shared` store, `registry` must know the other nodes' agents by now."""
    # A node that replaces a lost one must start, whatever the policy says by now.
    if schedules.checked_under is not settings:
        for schedule in schedules:
            with naming(schedule.name):
                await _check(schedule, settings, registry, shared=shared)
        schedules.checked_under = settings


async def _check(
    schedule: Schedule, settings: Settings, registry: Registry, *, shared: bool
) -> None:
    request, input = schedule.request, bytes(schedule.request.input)
    inputs.read(input, settings.limits)
    # The row is thrown away, so neither its default ttl nor its time matters.
    planner = Planner(
        registry, settings.limits, 0, longest_ttl=settings.longest_ttl, strict=settings.strict
    )
    now = time.time()
    try:
        row = planner.plan(await caller_of(schedule, settings.policy), request, None, now, now)
    except ARCPError as error:
        if not may_pass(error, shared=shared):
            raise
        logger.warning("the schedule %s cannot start jobs yet: %s", schedule.name, error)
        return
    if (agent := registry.local.get(row.agent)) is None:
        return
    try:
        agent.decode_input(input)
    except InvalidRequest:
        if input == b"null":
            raise InvalidRequest(f"its input is missing, and {request.agent} needs one") from None
        raise
