"""Calling a model with the job's key."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from ssl import SSLContext
from typing import Any

from arcp import lease as leases
from arcp.errors import (
    ARCPError,
    BudgetExhausted,
    InternalError,
    InvalidRequest,
    LeaseExpired,
    PermissionDenied,
)
from arcp.litellm.gateway import CURRENCY, MODELS, Reply, ask, default_tls
from arcp.litellm.reservations import within_budget
from arcp.runtime.agents.context import Context
from arcp.runtime.core import tracing
from arcp.values import Credential

_TIMEOUT = 600.0
_COST = re.compile(r"[0-9][0-9.e+-]*")


async def chat(
    ctx: Context,
    model: str,
    messages: Sequence[Mapping[str, Any]],
    *,
    ssl: SSLContext | None = None,
    **parameters: Any,
) -> dict[str, Any]:
    """One chat completion with the job's key, under `model.use`. Its cost is charged to the job.

    It waits while the job's other calls have reserved the budget. The gateway's refusals raise
    `BudgetExhausted`, `PermissionDenied`, `LeaseExpired` or, for any other cause, `InternalError`.
    `parameters` are further fields of the request, but not `stream`.
    """
    if parameters.get("stream"):
        raise InvalidRequest("chat does not stream; give ctx.credentials to an OpenAI client")
    ctx.authorize(MODELS, model)
    if not ctx.credentials:
        raise InternalError("the job has no key: set Runtime(credentials=...)", retryable=False)
    body = {"model": model, "messages": [dict(one) for one in messages], **parameters}

    async def attempt() -> dict[str, Any] | None:
        if not ctx.credentials or ctx.budget.get(CURRENCY, 1) <= 0:
            ctx.authorize(MODELS, model)  # The job ended or spent all while this waited: it raises.
        key = ctx.credentials[0]
        url, tls = f"{key.endpoint.rstrip('/')}/chat/completions", ssl or default_tls()
        reply = await ask(url, key.value, body, tls, _TIMEOUT, **tracing.headers(ctx._job.row))
        if reply.kind == "budget_exceeded":
            return None
        if not (reply.succeeded and reply.body):
            raise _refusal(reply, model, key)
        if _COST.fullmatch(reply.cost):
            cost = leases.cost(reply.cost)
            await ctx.metric("cost.inference", cost, CURRENCY, dimensions={"model": model})
        return reply.body

    if (answer := await within_budget((asyncio.get_running_loop(), ctx.job_id), attempt)) is None:
        raise BudgetExhausted(
            "LiteLLM's budget for the job's key, or for its team, is spent",
            details={"currency": CURRENCY},
        )
    return answer


def _refusal(reply: Reply, model: str, key: Credential) -> ARCPError:
    if reply.kind.endswith("_access_denied"):  # The key, its team or its organization may deny it.
        return PermissionDenied(f"LiteLLM does not let the job's key call {model} ({reply.kind})")
    cause = None
    if reply.kind == "expired_key":
        if "expires_at" in (key.constraints or {}):  # A key goes up to a second before its lease.
            return LeaseExpired("the job's key has expired with its lease")
        cause = "the key has outlived the gateway's duration for keys; rotate it sooner"
    elif reply.status == 401 and reply.said.startswith("litellm.AuthenticationError"):
        cause = "the model's provider does not accept the gateway's own key"
    return reply.refusal(f"call {model}", cause)
