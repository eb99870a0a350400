"""A call of the context whose `await` is missing fails its job, and never passes for a yes.

A coroutine is always true, so these calls return a stand-in for theirs. Events, `say` and `write`
do not: they give no value to mistake, and are too frequent to pay for it.
"""

import dis
from collections.abc import Callable, Coroutine, Generator
from enum import Enum
from functools import lru_cache, partial, update_wrapper, wraps
from itertools import pairwise
from numbers import Number
from os.path import basename
from types import CodeType, CoroutineType, FrameType, FunctionType, MethodType
from typing import Any, NoReturn, TypeVar, cast

from arcp.errors import InternalError
from arcp.runtime.core.tasks import calling_frame
from arcp.runtime.jobs.job import Job

C = TypeVar("C", bound=type)
F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])

_VALUES = (str, bytes, Number, Enum, list, dict)
# These instructions use a call up without asking it anything.
_LOSSES = {
    dis.opmap["POP_TOP"]: "was dropped, so it never happened",
    dis.opmap["IS_OP"]: "was compared with a value",
    dis.opmap["CONTAINS_OP"]: "was compared with a value",
}


def needs_await(method: F) -> F:
    """For an async method of an object that has its job as `_job`."""
    return cast(F, _Method(method))


def needing_await(*names: str) -> Callable[[C], C]:
    """As `needs_await`, for the methods that a class inherits from a library's."""

    def decorate(kind: C) -> C:
        for name in names:
            setattr(kind, name, _Method(_inherited(kind.__mro__[1], name)))
        return kind

    return decorate


def _inherited(base: type, name: str) -> Callable[..., Coroutine[Any, Any, Any]]:
    @wraps(getattr(base, name))
    async def method(*args: Any, **kwargs: Any) -> Any:
        return await getattr(base, name)(*args, **kwargs)  # A test may have patched it since.

    return method


class _Method:
    """`inspect` and `unittest.mock` take it for the coroutine function that it wraps."""

    def __init__(self, function: Callable[..., Coroutine[Any, Any, Any]]) -> None:
        self._function = function
        update_wrapper(self, function)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return FunctionType

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> "UnawaitedCall":
        job: Job = owner._job
        if job.over or not job.is_on_its_loop():
            coroutine = _out_of_place(job, partial(self._function, owner, *args, **kwargs))
        else:
            coroutine = self._function(owner, *args, **kwargs)
        return UnawaitedCall(coroutine, job, self._function.__name__, calling_frame())


async def _out_of_place(job: Job, call: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """The call was made after its job's end, or in another thread."""
    if job.over:
        await job.slow_down()
    return await job.on_its_loop(call)


class UnawaitedCall:
    """It is a coroutine to `await`, `asyncio` and `inspect`, and refuses to be used as a value."""

    __slots__ = ("__weakref__", "_code", "_coroutine", "_job", "_line", "_name", "_shown", "_used")

    def __init__(
        self, coroutine: Coroutine[Any, Any, Any], job: Job, name: str, caller: FrameType | None
    ) -> None:
        self._coroutine = coroutine
        self._job = job
        self._name = name
        self._code = None if caller is None else caller.f_code
        self._line = 0 if caller is None else caller.f_lineno
        self._used = self._shown = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return CoroutineType

    def __getattr__(self, name: str) -> Any:
        if not hasattr(CoroutineType, name):
            raise AttributeError(self._problem(f"has no attribute {name!r}"))
        return getattr(self._coroutine, name)

    def __getitem__(self, key: object) -> NoReturn:
        raise TypeError(self._problem("has no items"))

    __iter__ = None  # Otherwise `iter` would take it for a sequence.

    def __repr__(self) -> str:
        return repr(self._coroutine)

    def __str__(self) -> str:
        self._shown = True  # A helper may log a coroutine before it runs it.
        return repr(self)

    def __await__(self) -> Generator[Any, None, Any]:
        self._used = True
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        self._used = True
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        self._used = True
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._used = True
        self._coroutine.close()

    def __bool__(self) -> bool:
        if not self._used and not self._is_awaited_by(calling_frame()):
            self.refuse("was used as a condition")
        return True

    def __eq__(self, other: object) -> bool:
        is_mistaken = not self._used and isinstance(other, _VALUES)
        if is_mistaken and not self._is_awaited_by(calling_frame()):
            self.refuse("was compared with a value")
        return NotImplemented

    __hash__ = object.__hash__

    def __del__(self) -> None:
        """Only a call that is lost on its own line counts. In a list, some may be spare."""
        if self._used or (frame := calling_frame()) is None or frame.f_code is not self._code:
            return
        if frame.f_lineno != self._line:
            return
        if self._shown:
            self._fail("was used as text")
        elif misuse := _LOSSES.get(frame.f_code.co_code[frame.f_lasti]):
            self._fail(misuse)

    def _is_awaited_by(self, frame: FrameType | None) -> bool:
        """Code may test for a call before it awaits it, as in `if pending: await pending`."""
        if frame is None:
            return False
        return any(frame.f_locals.get(name) is self for name in _awaited_variables(frame.f_code))

    def refuse(self, misuse: str) -> NoReturn:
        raise self._fail(misuse)

    def _fail(self, misuse: str) -> InternalError:
        """The job fails even if the agent catches the error, as it may with `except Exception`."""
        error = InternalError(self._problem(misuse), retryable=False, details={"cause": "no_await"})
        self._coroutine.close()
        self._job.fail_from_any_thread(error)
        return error

    def _problem(self, misuse: str) -> str:
        call = f"the call of {self._name}"
        if self._code is not None:
            call += f" at {basename(self._code.co_filename)}:{self._line}"
        return f"{call} lacks its await and {misuse}; write `await` before it, in an async def"


@lru_cache(maxsize=256)
def _awaited_variables(code: CodeType) -> set[str]:
    """From Python 3.13 on, one instruction may name two variables. The last is then on top."""
    return {
        load.argval[-1] if isinstance(load.argval, tuple) else load.argval
        for load, then in pairwise(dis.get_instructions(code))
        if then.opname == "GET_AWAITABLE" and ("FAST" in load.opname or "DEREF" in load.opname)
    }
