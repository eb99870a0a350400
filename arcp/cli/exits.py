"""How a command ends: an exit status and one line, never a traceback."""

import functools
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import ParamSpec

from arcp import errors, secrecy
from arcp.cli import text

P = ParamSpec("P")

SUCCESS = 0
JOB_FAILED = 1
USAGE = 2
UNREACHABLE = 3
# As in a shell, a signal gives this plus its number.
SIGNALLED = 128
INTERRUPTED = 130
BROKEN_PIPE = 141

_UNREACHABLE = (errors.Unavailable, errors.Unauthenticated, errors.ResumeWindowExpired)

# Any error may quote an argument, and that may be a URL with a password in the wrong place.
command_line: ContextVar[Sequence[str]] = ContextVar("command_line", default=())


class Failure(Exception):
    """Ends a command with `status`."""

    def __init__(
        self, message: str, status: int = USAGE, error: errors.ARCPError | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.error = error


def guarded(command: Callable[P, int | None]) -> Callable[P, int]:
    """Turn whatever `command` raises into its line and its status."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> int:
        try:
            return command(*args, **kwargs) or SUCCESS
        except BrokenPipeError:
            return BROKEN_PIPE
        except KeyboardInterrupt:
            return INTERRUPTED
        except Exception as error:
            if os.environ.get("ARCP_DEBUG"):
                print(text.safe(_discreet(traceback.format_exc())), file=sys.stderr)
            return report(failure_of(error), as_json=bool(kwargs.get("as_json")))

    return run


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, BaseExceptionGroup):
        return failure_of(error.exceptions[0])
    if isinstance(error, errors.ARCPError):
        away = isinstance(error, _UNREACHABLE) or error.retryable
        return Failure(error.message or error.code, UNREACHABLE if away else USAGE, error)
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return Failure(f"{place}{error.strerror or error}")
    return Failure(
        f"unexpected {type(error).__name__}: {error} (ARCP_DEBUG=1 shows where)", JOB_FAILED
    )


def job_failed(job_id: str, error: errors.ARCPError) -> Failure:
    return Failure(f"{job_id} ended with {error.code}: {error.message}", JOB_FAILED, error)


def report(failure: Failure, *, as_json: bool = False) -> int:
    """Say on stderr why the command ends, and return its exit status."""
    if as_json:
        code = "CANCELLED" if failure.status > SIGNALLED else "INVALID_REQUEST"
        error = failure.error or errors.ARCPError(failure.message, code=code)
        line = text.json({"error": errors.fields_of(error) | {"message": _discreet(error.message)}})
    else:
        coloured = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
        name = "\x1b[1;31marcp:\x1b[0m" if coloured else "arcp:"
        line = f"{name} {text.one_line(_discreet(failure.message))}"
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)
    return failure.status


def _discreet(message: str) -> str:
    return secrecy.without_passwords(message, command_line.get())
