"""One request to a LiteLLM proxy, and what may be shown of its answer."""

import re
from dataclasses import dataclass, field
from functools import cache
from ssl import SSLContext
from typing import Any

from arcp.errors import InternalError, InvalidRequest

try:
    import httpx
except ImportError:
    raise InvalidRequest("LiteLLM needs httpx: install arcp with its `credentials` extra") from None

MODELS = "model.use"
CURRENCY = "USD"  # LiteLLM counts in no other.
_CONNECT_TIMEOUT = 10.0
# Its errors quote our key, that key's hash, and whatever a provider says of the gateway's own key.
_KEY = re.compile(r"\bsk-\S+|(?<=Bearer )\S+|\b[0-9a-f]{64}\b")

default_tls = cache(httpx.create_ssl_context)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: dict[str, Any] = field(repr=False)  # It is empty unless it is a JSON object.
    kind: str  # This is the error's type.
    said: str  # This is the error's message, without any key.
    cost: str

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    def refusal(self, action: str, cause: str | None = None) -> InternalError:
        if cause is None and self.status == 401:  # Its text describes a key, and callers see this.
            cause = "it does not accept the key"
        elif cause is None:
            cause = "something else answers at that address" if self.succeeded else self.said[:300]
        return InternalError(
            f"LiteLLM refused to {action} (HTTP {self.status}): {cause}",
            retryable=self.status >= 500 or self.status in (408, 429),
        )


async def ask(
    url: str,
    key: str,
    body: dict[str, Any] | None,
    tls: SSLContext,
    timeout: float | None,
    **headers: str,
) -> Reply:
    """A request without a `body` is a GET."""
    headers["authorization"] = f"Bearer {key}"
    method = "GET" if body is None else "POST"
    limits = httpx.Timeout(timeout, connect=_CONNECT_TIMEOUT)
    try:
        async with httpx.AsyncClient(verify=tls, timeout=limits) as client:
            return _read(await client.request(method, url, json=body, headers=headers), key)
    except httpx.ConnectError as error:  # Nothing was sent, so its text quotes no key.
        problem = f"ConnectError: {error}"
    except httpx.HTTPError as error:
        problem = type(error).__name__
    raise InternalError(f"cannot reach LiteLLM: {problem}")


def _read(response: httpx.Response, key: str) -> Reply:
    try:
        body = _object(response.json())
    except ValueError:
        body = {}
    # FastAPI puts some refusals in `detail`. A list there repeats the request, so it is left out.
    error, detail = _object(body.get("error")), body.get("detail")
    said = error.get("message") or (
        detail if isinstance(detail, str) else _object(detail).get("error")
    )
    shown = _KEY.sub("[key]", str(said or response.reason_phrase).replace(key, "[key]"))
    cost = response.headers.get("x-litellm-response-cost", "")
    return Reply(response.status_code, body, str(error.get("type")), shown, cost)


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
