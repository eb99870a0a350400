"""`ctx.models`: what a model's client needs to call through the gateway."""

import asyncio
from typing import TYPE_CHECKING, TypedDict

from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.calls.attempt import Attempt
from arcp.runtime.core import tracing
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.models.routes import Api
from arcp.runtime.models.service import ModelService

if TYPE_CHECKING:
    from arcp.runtime.models.access import Access

_LOOP_PATIENCE = 60.0


class ClientArguments(TypedDict):
    base_url: str
    api_key: str


class Models:
    """Arguments for a model's client. The key is this attempt's own, and is masked in the log.

    Each raises `InvalidRequest` if the runtime has no route on that API.
    """

    def __init__(self, attempt: Attempt, service: ModelService, tasks: Tasks) -> None:
        self._attempt = attempt
        self._service = service
        self._loop = tasks.loop
        self._origin = self._key = ""
        self._access: Access | None = None

    @property
    def openai(self) -> ClientArguments:
        """`base_url` and `api_key`, as in `AsyncOpenAI(**ctx.models.openai)`."""
        self._open("openai")
        return {"base_url": f"{self._origin}/v1", "api_key": self._key}

    @property
    def anthropic(self) -> ClientArguments:
        """`base_url` and `api_key`, as in `AsyncAnthropic(**ctx.models.anthropic)`."""
        self._open("anthropic")
        return {"base_url": self._origin, "api_key": self._key}

    def _has_route(self, api: Api) -> bool:
        return bool(self._service.routes.of(api))

    @property
    def _last_refusal(self) -> ARCPError | None:
        return None if self._access is None else self._access.last_refusal

    def _open(self, api: Api) -> None:
        job = self._attempt.job
        job.require_live()
        if not self._has_route(api):
            raise InvalidRequest(
                f"the runtime has no route on the {api} API; add one, as in "
                f'runtime.models("**", api="{api}", base_url=...)'
            )
        if self._access is not None:
            return
        traceparent = tracing.traceparent(job.row)
        if job.is_on_its_loop():
            self._admit(traceparent)
        else:
            admitting = self._admit_on_the_loop(traceparent)
            asyncio.run_coroutine_threadsafe(admitting, self._loop).result(_LOOP_PATIENCE)
        job.require_live()

    async def _admit_on_the_loop(self, traceparent: str) -> None:
        self._admit(traceparent)

    def _admit(self, traceparent: str) -> None:
        if self._access is None and not self._attempt.job.over:
            gateway = self._service.gateway()
            self._origin = gateway.origin
            self._key, self._access = gateway.admit(self._attempt.calls, traceparent)
