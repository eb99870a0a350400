"""Making and deleting a virtual key for each job."""

import asyncio
import logging
import re
import time
from collections.abc import Mapping
from decimal import Decimal
from ssl import SSLContext
from typing import Any

from arcp import lease as leases
from arcp.errors import InternalError, InvalidRequest
from arcp.litellm.gateway import CURRENCY, MODELS, Reply, ask, default_tls
from arcp.runtime.core.provisioning import CredentialRequest, Versioned
from arcp.runtime.rules.targets import is_private_channel
from arcp.secrecy import Secrets, in_request
from arcp.units import timestamp
from arcp.values import Credential

logger = logging.getLogger("arcp.runtime")

_LOWEST = (1, 84, 0)  # An older one reserves nothing, so no cap holds parallel calls.
_TOO_LONG = re.compile(r"\bduration is over max limit")
_VERSION_PATIENCE = 2.0
_FROM_THE_LEASE = {"key", "key_alias", "models", "max_budget", "budget_duration", "spend"}
# LiteLLM runs a name that has a star as a regular expression, and these names mean every model.
_REGEX_SYNTAX = re.compile(r"[\\^$+?|()\[\]{}]")
_EVERY_MODEL = ("all-proxy-models", "all-team-models")
# The type `llm_api` would also open the providers' files and raw APIs, MCP servers and agents.
_MODEL_ROUTES = [
    f"{root}/{route}"
    for root in ("", "/v1")
    for routes in (
        ("models", "chat/completions", "completions", "responses", "messages", "realtime"),
        ("embeddings", "rerank", "moderations", "ocr"),
        ("images/generations", "images/edits", "audio/speech", "audio/transcriptions"),
    )
    for route in routes
]
# A completion can name MCP servers as its tools, and a key that lists none has all of its team's.
_NO_MCP_SERVERS = "no-mcp-servers"
# A gateway that refuses one of these limits names it. Keys are then made without it.
_IF_REFUSED = {
    "allowed_routes": "LiteLLM lets only a proxy admin limit a key's routes, so jobs' keys also "
    "open its providers' files and raw APIs; give a proxy admin's key as admin_key",
    _NO_MCP_SERVERS: "this LiteLLM cannot keep a key from MCP servers, so jobs' keys open their "
    "team's and the public ones; upgrade it to 1.91.0 or later",
}
_CAP_RESETS = (
    "LiteLLM gives keys a budget_duration, so a job can spend its budget again in each period; "
    "take it out of the gateway's upperbound_key_generate_params and default_key_generate_params"
)


@Versioned.register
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
            # It is not shown, since it may be the key, given in the wrong place.
            raise InvalidRequest("LiteLLM's first argument is a URL like https://gateway.example")
        if not isinstance(admin_key, str) or not re.fullmatch(r"[!-~]+", admin_key.strip()):
            raise InvalidRequest("LiteLLM's admin_key is blank, or not a bearer token")
        self._options = dict(key_options or {})
        if taken := self._options.keys() & _FROM_THE_LEASE:
            raise InvalidRequest(f"key_options cannot set {min(taken)}: the job's lease decides it")
        self._url = url.rstrip("/").removesuffix("/v1")
        self._endpoint = endpoint or f"{self._url}/v1"
        self._admin_key = admin_key.strip()
        self._secrets = Secrets([self._admin_key, *in_request(self._url)])
        self._tls = ssl or default_tls()
        self._version_passed = self._warned_of_resets = False
        self._left_out: set[str] = set()
        if not (is_private_channel(self._url) and is_private_channel(self._endpoint)):
            logger.warning("LiteLLM's keys will cross the network unencrypted; use an https URL")

    async def issue(self, request: CredentialRequest, /) -> Credential | None:
        """A new virtual key, or `None` for a job without `model.use`. The runtime calls it.

        Raises `InvalidRequest` for a pattern that LiteLLM would read more widely, a strict request
        that matches no model or a gateway that is too old, and `InternalError` if the gateway
        refuses or cannot be reached.
        """
        patterns = request.lease.get(MODELS)
        if not patterns:  # to LiteLLM, a key without models is a key to all of them
            return None
        await self.check_version()
        about = {"job_id": request.job_id, "principal": request.principal, "agent": request.agent}
        fields = dict(self._options)
        fields["key_alias"] = request.id  # so that a key whose reply was lost can be revoked too
        if request.strict:
            fields["models"] = await self._listed_models(request.lease)
        else:
            fields["models"] = [_model(pattern) for pattern in patterns]
        fields["metadata"] = {**self._options.get("metadata", {}), "arcp": about}
        constraints: dict[str, Any] = {MODELS: patterns}
        if CURRENCY in request.budget:
            cap = max(request.budget[CURRENCY], Decimal(0))
            fields["max_budget"] = float(cap)
            fields["budget_duration"] = None  # The gateway's default would renew the cap.
            constraints[leases.BUDGET] = leases.amounts({CURRENCY: cap})
        if request.expires_at is not None and not (request.backstop and fields.get("duration")):
            deadline = request.expires_at.timestamp()
            fields["duration"] = f"{max(1, int(deadline - time.time()))}s"
            if not request.backstop:
                constraints["expires_at"] = timestamp(deadline)
        reply = await self._generate(fields)
        if request.backstop and _TOO_LONG.search(reply.said):
            # The gateway then gives the key the longest duration that it allows.
            reply = await self._generate(fields | {"duration": None})
        if not reply.succeeded or not isinstance(key := reply.body.get("key"), str) or not key:
            raise reply.refusal("issue a key")
        resets = "max_budget" in fields and reply.body.get("budget_duration")
        if resets and not self._warned_of_resets:
            self._warned_of_resets = True
            logger.warning(_CAP_RESETS)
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
        reply = await self._ask("/key/delete", {"key_aliases": [id]})
        # Not any 200 or any 404: something else at that address must not pass for a revocation.
        deleted = reply.succeeded and "deleted_keys" in reply.body
        if not deleted and not (reply.status == 404 and "No keys found" in reply.said):
            raise reply.refusal("delete a key")

    async def check_version(self) -> None:
        """Raise `InvalidRequest` if the gateway says that it is too old. The runtime calls it.

        One that is down is asked again before the next key. One that hides its version passes.
        """
        if self._version_passed:
            return
        try:
            async with asyncio.timeout(_VERSION_PATIENCE):
                reply = await self._ask("/health/readiness", None)
        except TimeoutError:  # Asking again might hold up every submit.
            self._version_passed = True
            return
        except InternalError:
            return
        # Only versions from the lowest on leave it out of this answer.
        found = re.match(r"(\d+)\.(\d+)\.(\d+)", str(reply.body.get("litellm_version")))
        if found and tuple(map(int, found.groups())) < _LOWEST:
            raise InvalidRequest(
                f"LiteLLM {found[0]} does not limit what a key's parallel calls spend; "
                f"upgrade it to {'.'.join(map(str, _LOWEST))} or later"
            )
        self._version_passed = reply.status < 500

    async def _listed_models(self, lease: leases.Lease) -> list[str]:
        """The gateway's models that `lease` allows. It would read a pattern more widely."""
        reply = await self._ask("/v1/models", None)
        if not reply.succeeded or not isinstance(listed := reply.body.get("data"), list):
            raise reply.refusal("list its models")
        names = {str(one["id"]) for one in listed if "*" not in str(one["id"])}
        allowed = [name for name in names - {*_EVERY_MODEL} if leases.allows(lease, MODELS, name)]
        if not allowed:
            raise InvalidRequest(
                "model.use matches no model that LiteLLM lists, and a strict runtime's keys open "
                "no others; correct the lease, or add the model to the gateway's model_list"
            )
        return sorted(allowed)

    async def _generate(self, fields: dict[str, Any]) -> Reply:
        while True:
            limits = _IF_REFUSED.keys() - self._left_out
            reply = await self._ask("/key/generate", _limited(fields, limits))
            refused = {one for one in limits if reply.status == 403 and one in reply.said}
            if not refused:
                return reply
            for limit in refused - self._left_out:
                logger.warning(_IF_REFUSED[limit])
            self._left_out |= refused

    async def _ask(self, path: str, body: dict[str, Any] | None) -> Reply:
        # The runtime's credential_timeout bounds it.
        return await ask(self._url + path, self._admin_key, body, self._tls, None)


def _limited(fields: dict[str, Any], limits: set[str]) -> dict[str, Any]:
    """`fields` with the `limits` that they do not decide themselves."""
    fields = dict(fields)
    if not fields.keys() & {"key_type", "allowed_routes"}:
        routes = "allowed_routes" in limits
        fields |= {"allowed_routes": _MODEL_ROUTES} if routes else {"key_type": "llm_api"}
    granted = fields.get("object_permission") or {}
    if _NO_MCP_SERVERS in limits and not any(name.startswith("mcp_") for name in granted):
        fields["object_permission"] = {**granted, "mcp_servers": [_NO_MCP_SERVERS]}
    return fields


def _model(pattern: str) -> str:
    if pattern in _EVERY_MODEL or ("*" in pattern and _REGEX_SYNTAX.search(pattern)):
        raise InvalidRequest(f"LiteLLM would read the model.use pattern {pattern!r} more widely")
    return re.sub(r"\*+", "*", pattern.replace("**/", "**"))
