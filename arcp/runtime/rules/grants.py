"""From the lease that a submit asks for to the one that its caller may have.

That resolves paths and compares each pattern with each of a policy's or a parent's. So it is work
in steps, which a small lease takes at once and a large one over many turns of the loop.
"""

import msgspec

from arcp import lease as leases
from arcp.errors import InvalidRequest
from arcp.lease import BUDGET, Lease, LeaseLike, Steps
from arcp.piecewise.pacing import STEP, Work
from arcp.runtime.rules import targets
from arcp.runtime.rules.caller import Caller
from arcp.wire import features

_MAX_ASKED = 256 * 1024
_MAX_GRANTED = 768 * 1024  # An acceptance with such a lease still fits any peer's frame.
_MAX_CURRENCIES = 100  # A job's row has them all, and is written at each cost.
_BYTES_A_STEP = 8  # Decoding this much JSON takes as long as one of a glob's steps.


def weight(caller: Caller, request: Lease) -> int:
    """The work that `request` takes, told at a glance, as if it were bytes of JSON."""
    if leases.has_many_patterns(request):
        return 2 * STEP
    parent = caller.parent
    bounds = caller.permissions.size if parent is None else leases.size(parent.spec.lease or {})
    own = sum(targets.cost_of(pattern) for patterns in request.values() for pattern in patterns)
    return _BYTES_A_STEP * (own + leases.size(request) * bounds // 32)


def at_once(caller: Caller, request: Lease) -> Lease:
    return leases.finish(_steps(caller, request))


def in_turns(caller: Caller, request: Lease) -> Work[Lease]:
    steps, spent = _steps(caller, request), 0
    while True:
        try:
            spent += next(steps)
        except StopIteration as end:
            granted: Lease = end.value
            return granted
        if spent * _BYTES_A_STEP >= STEP:
            spent = 0
            yield


def checked_needs(needs: LeaseLike | None, agent: str) -> Lease:
    """The lease that an agent asks for, in a form that any submit may carry.

    Its paths stay as they are written, since a submit resolves them. Its URLs lose any password.
    """
    try:
        lease = _checked({} if needs is None else needs)
        urls = targets.canonical_lease(lease).get(targets.NETWORK, [])
    except InvalidRequest as error:
        raise InvalidRequest(f"the needs of {agent}: {error.message}") from None
    except UnicodeEncodeError:
        raise InvalidRequest(f"the needs of {agent}: a pattern is not valid text") from None
    return {
        name: patterns for name, patterns in (lease | {targets.NETWORK: urls}).items() if patterns
    }


def _checked(request: LeaseLike) -> Lease:
    lease = leases.check(request)
    _require_size(lease, _MAX_ASKED, "the lease")
    budget = lease.get(BUDGET, ())
    if len(budget) > _MAX_CURRENCIES and len(leases.parse_budget(budget)) > _MAX_CURRENCIES:
        raise InvalidRequest(f"the budget is over the fixed limit of {_MAX_CURRENCIES} currencies")
    return lease


def _steps(caller: Caller, request: Lease) -> Steps[Lease]:
    lease = _checked(request)
    for namespace in (features.BUDGET, features.MODEL_USE):
        if namespace in lease:
            caller.require(namespace, f"a lease with {namespace}")
    lease = yield from targets.canonical_steps(lease)
    if caller.parent is None:
        lease = yield from caller.permissions.grant_steps(lease)
    else:
        yield from leases.subset_steps(lease, caller.parent.spec.lease or {})
    _require_size(lease, _MAX_GRANTED, "with its paths and URLs in full, the lease")
    return lease


def _require_size(lease: Lease, limit: int, what: str) -> None:
    if len(msgspec.json.encode(lease)) > limit:
        raise InvalidRequest(f"{what} takes over {limit} bytes, which is a fixed limit")
