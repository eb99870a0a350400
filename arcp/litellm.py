"""LiteLLM virtual keys as provisioned credentials: `Runtime(credentials=LiteLLM(...))`."""

import logging
import re
import time
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cache
from ssl import SSLContext
from typing import Any

from arcp import lease as leases
from arcp.errors import (
    ARCPError,
    BudgetExhausted,
    InternalError,
    InvalidRequest,
    PermissionDenied,
)
from arcp.runtime.agents.context import Context
from arcp.runtime.core.provisioning import CredentialRequest
from arcp.runtime.rules.targets import is_private_channel
from arcp.secrecy import Secrets, in_request
from arcp.units import timestamp
from arcp.values import Credential

try:
    import httpx
except ImportError:
    raise InvalidRequest("LiteLLM needs httpx: install arcp with its `credentials` extra") from None

__all__ = ["LiteLLM", "chat"]

logger = logging.getLogger("arcp.runtime")

_MODELS = "model.use"
_CURRENCY = "USD"  # the only one that LiteLLM counts in
_FROM_THE_LEASE = {"key", "key_alias", "models", "max_budget", "budget_duration", "spend"}
# LiteLLM runs a name that has a star as a regular expression, and these names mean every model.
_REGEX_SYNTAX = re.compile(r"[\\^$+?|()\[\]{}]")
_EVERY_MODEL = ("all-proxy-models", "all-team-models")
_CHAT_TIMEOUT = httpx.Timeout(600, connect=10)

_default_tls = cache(httpx.create_ssl_context)


class LiteLLM:
    """Gives each job whose lease has `model.use` a key, bound to its models, dollars and expiry.

    `url` is the proxy's root, and `endpoint` its OpenAI API as jobs reach it (by default
    `url` plus `/v1`). `key_options` are further fields for `/key/generate`, such as `team_id`.
    """

    def __init__(
        self,
        url: str,
        admin_key: str,
        *,
        endpoint: str | None = None,
        key_options: Mapping[str, Any] | None = None,
        ssl: SSLContext | None = None,
    ) -> None:
        if not str(url).startswith(("http://", "https://")):
            raise InvalidRequest(f"LiteLLM's url is like https://gateway.example, not {url!r}")
        if not isinstance(admin_key, str) or not re.fullmatch(r"[!-~]+", admin_key.strip()):
            raise InvalidRequest("LiteLLM's admin_key is blank, or not a bearer token")
        self._options = dict(key_options or {})
        if taken := self._options.keys() & _FROM_THE_LEASE:
            raise InvalidRequest(f"key_options cannot set {min(taken)}: the job's lease decides it")
        self._url = url.rstrip("/").removesuffix("/v1")
        self._endpoint = endpoint or f"{self._url}/v1"
        self._admin_key = admin_key.strip()
        self._secrets = Secrets([self._admin_key, *in_request(self._url)])
        self._tls = ssl or _default_tls()
        if not (is_private_channel(self._url) and is_private_channel(self._endpoint)):
            logger.warning("LiteLLM's keys will cross the network unencrypted; use an https URL")

    async def issue(self, request: CredentialRequest, /) -> Credential | None:
        """A new virtual key, or `None` for a job without `model.use`. The runtime calls it.

        Raises `InvalidRequest` for a pattern that LiteLLM would read more widely, and
        `InternalError` if the gateway refuses or cannot be reached.
        """
        patterns = request.lease.get(_MODELS)
        if not patterns:  # to LiteLLM, a key without models is a key to all of them
            return None
        about = {"job_id": request.job_id, "principal": request.principal, "agent": request.agent}
        fields = {"key_type": "llm_api"} | self._options
        fields["key_alias"] = request.id  # so that a key whose reply was lost can be revoked too
        fields["models"] = [_model(pattern) for pattern in patterns]
        fields["metadata"] = {**self._options.get("metadata", {}), "arcp": about}
        constraints: dict[str, Any] = {_MODELS: patterns}
        if _CURRENCY in request.budget:
            cap = max(request.budget[_CURRENCY], Decimal(0))
            fields["max_budget"] = float(cap)
            constraints[leases.BUDGET] = leases.amounts({_CURRENCY: cap})
        if request.expires_at is not None:
            deadline = request.expires_at.timestamp()
            fields["duration"] = f"{max(1, int(deadline - time.time()))}s"
            constraints["expires_at"] = timestamp(deadline)
        response = await self._post("/key/generate", fields)
        if not response.is_success:
            raise _refusal(response, "issue a key", self._admin_key)
        if not isinstance(key := _json(response).get("key"), str) or not key:
            raise InternalError("LiteLLM's answer to /key/generate has no key", retryable=False)
        return Credential(
            id=request.id,
            scheme="bearer",
            value=key,
            endpoint=self._endpoint,
            profile="openai",
            constraints=constraints,
        )

    async def revoke(self, id: str, /) -> None:
        """Delete the key that was issued as `id`, if there is one. The runtime calls it.

        Raises `InternalError` unless the gateway confirms that the key is gone.
        """
        response = await self._post("/key/delete", {"key_aliases": [id]})
        # Not any 200 or any 404: something else at that address must not pass for a revocation.
        deleted = response.is_success and "deleted_keys" in _json(response)
        if not deleted and not (response.status_code == 404 and "No keys found" in response.text):
            raise _refusal(response, "delete a key", self._admin_key)

    async def _post(self, path: str, body: dict[str, Any]) -> httpx.Response:
        # The runtime's credential_timeout bounds it.
        return await _post(self._url + path, self._admin_key, body, self._tls, None)


async def chat(
    ctx: Context,
    model: str,
    messages: Sequence[Mapping[str, Any]],
    *,
    ssl: SSLContext | None = None,
    **parameters: Any,
) -> dict[str, Any]:
    """One chat completion with the job's key, under `model.use`. Its cost is charged to the job.

    A refusal of the key's budget raises `BudgetExhausted`, one of its models `PermissionDenied`,
    and any other `InternalError`. `parameters` are further fields of the request, but not `stream`.
    """
    if parameters.get("stream"):
        raise InvalidRequest("chat does not stream; give ctx.credentials to an OpenAI client")
    ctx.authorize(_MODELS, model)
    if not ctx.credentials:
        raise InternalError("the job has no key: set Runtime(credentials=...)", retryable=False)
    key = ctx.credentials[0]
    body = {"model": model, "messages": [dict(one) for one in messages], **parameters}
    url, tls = f"{key.endpoint}/chat/completions", ssl or _default_tls()
    response = await _post(url, key.value, body, tls, _CHAT_TIMEOUT, traceparent=ctx.traceparent)
    if not response.is_success:
        kind = _error(response).get("type")
        if kind == "budget_exceeded":
            raise BudgetExhausted("LiteLLM's budget is spent", details={"currency": _CURRENCY})
        if kind == "key_model_access_denied":
            raise PermissionDenied(f"LiteLLM does not let the job's key use {model}")
        raise _refusal(response, f"call {model}", key.value)
    if re.fullmatch(
        r"[0-9][0-9.e+-]*", cost := response.headers.get("x-litellm-response-cost", "")
    ):
        await ctx.metric(
            "cost.inference", leases.cost(cost), _CURRENCY, dimensions={"model": model}
        )
    return _json(response)


def _model(pattern: str) -> str:
    if pattern in _EVERY_MODEL or ("*" in pattern and _REGEX_SYNTAX.search(pattern)):
        raise InvalidRequest(f"LiteLLM would read the model.use pattern {pattern!r} more widely")
    return re.sub(r"\*+", "*", pattern.replace("**/", "**"))


async def _post(
    url: str,
    key: str,
    body: dict[str, Any],
    tls: SSLContext,
    timeout: httpx.Timeout | None,
    **headers: str,
) -> httpx.Response:
    headers["authorization"] = f"Bearer {key}"
    try:
        async with httpx.AsyncClient(verify=tls, timeout=timeout) as client:
            return await client.post(url, json=body, headers=headers)
    except httpx.HTTPError as error:
        raise InternalError(f"cannot reach LiteLLM: {type(error).__name__}") from None


def _json(response: httpx.Response) -> dict[str, Any]:
    try:
        body = response.json()
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def _error(response: httpx.Response) -> dict[str, Any]:
    error = _json(response).get("error")
    return error if isinstance(error, dict) else {}


def _refusal(response: httpx.Response, action: str, key: str) -> ARCPError:
    status = response.status_code
    said = str(_error(response).get("message", response.reason_phrase))
    said = re.sub(r"sk-\S+", "[key]", said.replace(key, "[key]"))[:300]
    if status == 401:  # its text describes the key, and callers see this message
        said = "it does not accept the key"
    return InternalError(
        f"LiteLLM refused to {action} (HTTP {status}): {said}",
        retryable=status >= 500 or status in (408, 429),
    )
