"""What an operator implements to give each job a credential of its own (§9.8)."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Protocol, TypeVar

from arcp.errors import ARCPError, InternalError
from arcp.values import Credential

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class CredentialRequest:
    """The bounds to bake into a credential. `id` is what `revoke` will be called with.

    With the store in memory there is always an `expires_at`. Where the lease has none it is a
    `backstop`, which only bounds a key that a crash leaves unrevoked. `strict` is the runtime's
    setting: where the service cannot express the lease exactly, the key is to allow less.
    """

    id: str
    job_id: str
    principal: str
    agent: str
    lease: dict[str, list[str]]
    budget: dict[str, Decimal]
    expires_at: datetime | None
    backstop: bool = False
    strict: bool = False


class Provisioner(Protocol):
    """What `Runtime(credentials=...)` takes: it issues each job's key and revokes it."""

    async def issue(self, request: CredentialRequest, /) -> Credential | None:
        """A new credential under `request.id`, or `None` if this job needs none."""

    async def revoke(self, id: str, /) -> None:
        """Raise to be called again. It must succeed for an id that is revoked or never issued."""


class Versioned(ABC):
    """A provisioner of ours whose service may be too old."""

    @abstractmethod
    async def check_version(self) -> None:
        """Raise `InvalidRequest` if the service says that it is too old. A node's start waits."""


async def call(method: Callable[[], Awaitable[T]], timeout: float, prefix: str = "") -> T:
    """A provisioner's answer, or an `ARCPError`. Other exceptions' text may quote a key."""
    try:
        async with asyncio.timeout(timeout) as limit:
            if not inspect.isawaitable(pending := method()):
                raise InternalError(
                    f"{prefix}the provisioner's issue and revoke must each be an `async def`"
                )
            answer = await pending
            if inspect.iscoroutine(answer):  # It lacks an `await`, so its work is not done yet.
                answer = await answer
        if limit.expired():  # It swallowed its cancellation, so its work may be half done.
            raise TimeoutError
        return answer
    except (ARCPError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if task is not None and task.cancelling():
            raise asyncio.CancelledError from None
        problem = type(error).__name__
        if isinstance(error, TimeoutError):
            problem = "the upstream did not answer within the credential_timeout limit"
    raise InternalError(prefix + problem)
