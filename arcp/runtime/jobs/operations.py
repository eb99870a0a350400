"""The check before each operation (§9.3), with its audit events."""

from asyncio import CancelledError
from types import TracebackType
from typing import Any, Self

import msgspec

from arcp import lease as leases
from arcp import raised, typed
from arcp.errors import (
    ARCPError,
    Cancelled,
    InternalError,
    LeaseExpired,
    PermissionDenied,
)
from arcp.ids import new_id
from arcp.piecewise import weighing
from arcp.runtime.jobs import reporting
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules import funds, targets
from arcp.typed import masking
from arcp.wire import failures, records

_MAX_SHOWN = 16 * 1024


class Operation:
    """Entering it checks the lease. The log gets a `tool_call`, and a `tool_result` at the exit.

    `target` is then in its canonical form, unless it came so. An operation with `aliases` is
    allowed under any one.
    One that is `prepaid` needs no budget or quota. One that each replay checks again has the
    `budget` that remained at the time, and is `quiet` if it is in the log already. The log leaves
    out arguments or a result of over `most_shown` bytes.
    """

    def __init__(
        self,
        job: Job,
        namespace: str,
        target: str,
        *aliases: str,
        tool: str | None = None,
        args: Any = None,
        prepaid: bool = False,
        budget: leases.Budget | None = None,
        quiet: bool = False,
        canonical: bool = False,
        most_shown: int = _MAX_SHOWN,
    ) -> None:
        self.target = target
        self.result: Any = {"allowed": True}
        self._job = job
        self._namespace = namespace
        self._aliases = aliases
        self._tool = tool or namespace
        self._args = args
        self._prepaid = prepaid
        self._budget = budget
        self._quiet = quiet
        self._canonical = canonical
        self._most_shown = most_shown
        self._call_id = new_id("call")

    def __enter__(self) -> Self:
        try:
            try:
                if not self._canonical:
                    self.target = targets.canonical(self._namespace, self.target)
            finally:
                self._begin()
            self._job.require_unexpired()
            self._job.require_live()
            if not self._prepaid:
                self._require_funds()
            self.check()
        except ARCPError as error:
            self.end(error)
            if isinstance(error, LeaseExpired):  # §9.5: the timer may not have had its turn yet.
                self._job.fail(error)
            raise
        return self

    def _require_funds(self) -> None:
        job = self._job
        funds.require(job.row, self._budget)
        if self._budget is None or job.verdicts is None:
            job.require_quota()
        else:
            job.verdicts.require(self._namespace, self.target, is_repeat=self._quiet)

    def _begin(self) -> None:
        if not self._quiet:
            shown = _printable(targets.shown(self._namespace, self.target))
            args = _shown({"target": shown} if self._args is None else self._args, self._most_shown)
            self._emit(b"tool_call", tool=_printable(self._tool), args=args)

    def check(self) -> None:
        lease, namespace = self._job.row.spec.lease or {}, self._namespace
        if namespace == leases.BUDGET and funds.is_granted(lease, self.target):
            return
        if namespace in targets.FILES and self.target in self._job.store_files:
            details = {"namespace": namespace, "target": self.target}
            raise PermissionDenied("no lease reaches the runtime's store", details=details)
        if not any(leases.allows(lease, namespace, one) for one in (self.target, *self._aliases)):
            target = _printable(self.target)
            raise PermissionDenied(
                f"the lease does not allow {namespace} of {target}; {_offer(lease, namespace)}",
                details={"namespace": namespace, "target": target},
            )

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.end(error)

    def end(self, error: BaseException | None) -> None:
        if self._quiet:
            return
        if error is None:
            self._emit(b"tool_result", result=_shown(self.result, self._most_shown))
            return
        if isinstance(error, CancelledError):
            error = Cancelled("the agent stopped waiting for it")
        elif not reporting.is_reportable(error):
            text = reporting.for_callers(raised.text_of(error))
            error = InternalError(_printable(f"{type(error).__name__}: {text}"))
        self._emit(b"tool_result", error=failures.to_failure(error))

    def _emit(self, kind: bytes, **fields: Any) -> None:
        body = msgspec.json.encode({"call_id": self._call_id, **fields})
        self._job.emit(records.EVENT, kind, body)


def _offer(lease: leases.Lease, namespace: str) -> str:
    if not (patterns := lease.get(namespace)):
        return f"it grants no {namespace}"
    more = f" and {len(patterns) - 3} more" if len(patterns) > 3 else ""
    return _printable(f"it grants {', '.join(patterns[:3])}{more}")


def _printable(text: str) -> str:
    return str(text)[:4096].encode(errors="backslashreplace").decode()


def without_secrets(value: Any, kind: Any) -> Any:
    """What the log is to show of a value that is declared as a `kind`, but may be plain data."""
    if (schema := masking.schema_if_secret(kind)) is None:
        return value
    if not isinstance(shown := _shown(value), msgspec.Raw):
        return shown
    return msgspec.Raw(masking.masked(bytes(shown), schema))


def _shown(value: Any, most: int = _MAX_SHOWN) -> Any:
    """The log records that a large or unencodable value passed, not the value."""
    if weighing.is_large(value):
        return {"omitted": f"a large {type(value).__name__}"}
    try:
        encoded = typed.encode(value, "it")
    except Exception:  # A user's serializer may raise any.
        return {"omitted": type(value).__name__}
    if len(encoded) > most:
        return {"omitted": f"{len(encoded)} bytes"}
    return msgspec.Raw(encoded)
