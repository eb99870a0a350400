"""A submit's input and its idempotency key, checked before anything else is."""

import gc
import hashlib
from typing import Any

import msgspec

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.piecewise import canonical, decoding, pacing
from arcp.piecewise.outline import Outline, TooDeep
from arcp.piecewise.pacing import Work
from arcp.runtime.rules.limits import Limits
from arcp.units import nearest_float
from arcp.wire import messages as m

_MAX_KEY = 1024
_WHAT = "the input"
_DIGEST_SIZE = 16
_HASHED_AT_ONCE = 1024 * 1024


def read(data: bytes, limits: Limits) -> Any:
    """For an input that is small enough to decode at once."""
    if (size := len(data)) > limits.input_size:
        raise _too_large(size, limits)
    value = decoding.at_once(data, Any, _WHAT)
    may_be_deep = size > limits.depth and data.count(b"[") + data.count(b"{") > limits.depth
    if may_be_deep and _is_deeper(value, limits.depth):
        raise _too_deep(limits)
    return value


def examine(data: bytes, submit: m.Submit, limits: Limits) -> Work[bytes]:
    """It refuses what `read` does, and returns the fingerprint, without ever holding the value."""
    if len(data) > limits.input_size:
        raise _too_large(len(data), limits)
    outline = Outline(data)
    with decoding.refusing(data, _WHAT):
        try:
            yield from outline.scan(limits.depth)
        except TooDeep:
            raise _too_deep(limits) from None
        if outline.root is None:
            value = typed.decoder(Any)(data)
            yield
            written = [canonical.encode(value)]
        else:
            written = yield from pacing.steps(canonical.write(outline, outline.root))
    if submit.rerun_of is not None:
        return fingerprint_of_rerun(submit)
    before, _, after = _asked(submit, msgspec.Raw(b"\0")).partition(b"\0")
    digest = hashlib.blake2b(before, digest_size=_DIGEST_SIZE)
    for piece in written:
        for start in range(0, len(piece), _HASHED_AT_ONCE):
            digest.update(memoryview(piece)[start : start + _HASHED_AT_ONCE])
            if len(piece) > pacing.STEP // 2:
                yield
    digest.update(after)
    return digest.digest()


def _too_large(size: int, limits: Limits) -> InvalidRequest:
    return InvalidRequest(
        f"the input takes {size} bytes, over the input_size limit of "
        f"{limits.input_size}; send large data as an artifact"
    )


def _too_deep(limits: Limits) -> InvalidRequest:
    return InvalidRequest(f"the input is nested beyond the depth limit of {limits.depth}")


def _is_deeper(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        if not (level := gc.get_referents(*level)):  # These are the members of each list and dict.
            return False
    return any(type(one) in (dict, list) for one in level)


def fingerprint(submit: m.Submit, input: Any) -> bytes:
    """The same for requests that differ only in spacing and the order of keys (§7.2)."""
    if submit.rerun_of is not None:
        return fingerprint_of_rerun(submit)
    return hashlib.blake2b(_asked(submit, input), digest_size=_DIGEST_SIZE).digest()


def fingerprint_of_rerun(submit: m.Submit) -> bytes:
    """It needs nothing of the earlier job, which may have gone when a repeat comes."""
    asked = canonical.encode({"rerun_of": submit.rerun_of, "keep_steps": submit.keep_steps})
    return hashlib.blake2b(asked, digest_size=_DIGEST_SIZE).digest()


def _asked(submit: m.Submit, input: Any) -> bytes:
    asked = (
        submit.agent,
        input,
        submit.lease_request or None,
        submit.lease_constraints,
        submit.max_runtime_sec and nearest_float(submit.max_runtime_sec),
        submit.ttl_sec,
    )
    if submit.labels or submit.start_at is not None or submit.delay_sec:
        # A request without these keeps the fingerprint that release 0.1.0 gave it.
        return canonical.encode((*asked, submit.labels or None, submit.start_at, submit.delay_sec))
    return canonical.encode(asked)


def check_key(key: str) -> None:
    if not key or len(key.encode()) > _MAX_KEY:
        raise InvalidRequest(f"an idempotency key takes 1 to {_MAX_KEY} bytes")
