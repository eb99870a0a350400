"""A submit's input and its idempotency key, checked before anything else is."""

import hashlib
from typing import Any

import msgspec

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.runtime.rules.limits import Limits
from arcp.wire import messages as m

_MAX_KEY = 1024

_canonical = msgspec.json.Encoder(order="sorted").encode


def read(data: bytes, limits: Limits) -> Any:
    if len(data) > limits.input_size:
        raise InvalidRequest(
            f"the input takes {len(data)} bytes, over the input_size limit of "
            f"{limits.input_size}; send large data as an artifact"
        )
    value = typed.decode(data, Any, "the input")
    may_be_deep = len(data) > limits.depth and data.count(b"[") + data.count(b"{") > limits.depth
    if may_be_deep and _is_deeper(value, limits.depth):
        raise InvalidRequest(f"the input is nested beyond the depth limit of {limits.depth}")
    return value


def _is_deeper(value: Any, depth: int) -> bool:
    level = [[value]]
    for _ in range(depth + 1):
        level = [
            list(inner.values()) if type(inner) is dict else inner
            for outer in level
            for inner in outer
            if type(inner) in (dict, list)
        ]
    return bool(level)


def fingerprint(submit: m.Submit, input: Any) -> bytes:
    """The same for requests that differ only in spacing and the order of keys (§7.2)."""
    asked = (
        submit.agent,
        input,
        submit.lease_request or None,
        submit.lease_constraints,
        submit.max_runtime_sec and float(submit.max_runtime_sec),
        submit.ttl_sec,
    )
    return hashlib.blake2b(_canonical(asked), digest_size=16).digest()


def check_key(key: str) -> None:
    if not key or len(key.encode()) > _MAX_KEY:
        raise InvalidRequest(f"an idempotency key takes 1 to {_MAX_KEY} bytes")
