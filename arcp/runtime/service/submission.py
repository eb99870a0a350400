"""One submit on its way through the service, and whoever waits for its outcome."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from arcp.errors import ARCPError
from arcp.lease import Lease
from arcp.runtime.core.basics import Basics
from arcp.runtime.rules import grants, requests
from arcp.runtime.rules.caller import Caller
from arcp.store.rows import JobRow
from arcp.store.staging import Stage
from arcp.values import Credential
from arcp.wire import messages as m

Key = tuple[str, str]  # An idempotency key counts within its principal, whose name comes first.


class Submitter:
    """It hears of a submit through callbacks, so that most submits need no task.

    Exactly one of `accepted` and `refused` is called, and it is the last.
    """

    __slots__ = ()

    def entered(self, job: JobRow, *, repeat: bool) -> None:
        """The job is in the next commit, and so is whatever this call gives to the journal.

        It may refuse a `repeat`, by raising.
        """

    def withdrawn(self, job: JobRow) -> None:
        """A new job that was `entered` will not be accepted after all."""

    def in_doubt(self) -> None:
        """The commit got no answer. The outcome comes once the store can tell, and out of turn."""

    def may_answer_late(self) -> bool:
        """Whether the outcome may come after those of later submits."""
        return True

    def accepted(self, job: JobRow, credentials: list[Credential]) -> None:
        raise NotImplementedError

    def refused(self, error: ARCPError) -> None:
        raise NotImplementedError


class Findings(Struct):
    """What is known of a large submit. Each refusal comes where it would for a small one."""

    fingerprint: bytes = b""
    unreadable: ARCPError | None = None
    misfit: ARCPError | None = None  # It is not of the agent's type.
    referred: set[str] = set()  # It names these artifacts.
    lease: Lease | ARCPError | None = None  # This is what the submit is granted.


class Submission:
    __slots__ = (
        "after",
        "caller",
        "findings",
        "inherited",
        "input",
        "key",
        "key_is_fresh",
        "request",
        "stage",
        "submitter",
        "trace",
        "weight",
    )

    def __init__(
        self, caller: Caller, request: m.Submit, trace: str | None, submitter: Submitter
    ) -> None:
        self.caller = caller
        self.trace = trace
        self.submitter = submitter
        self.ask_for(request, bytes(request.input) or b"null")
        self.stage: Stage | None = None
        # Only one with kept values has this: the artifacts that they name.
        self.inherited: set[str] | None = None
        self.after: Callable[[], Awaitable[None]] | None = None  # It is decided after this wait.
        self.findings: Findings | None = None
        key = request.idempotency_key
        self.key: Key | None = None if key is None else (caller.principal.name, key)
        # The client says that it made the key for this submit, and has not sent it before.
        self.key_is_fresh = request.minted and not request.resent

    def ask_for(self, request: m.Submit, input: bytes) -> None:
        self.request = request
        self.input = input
        self.weight = len(input)  # Deciding it is as much work as decoding this many bytes.
        if request.lease_request:
            self.weight += grants.weight(self.caller, request.lease_request)

    def staged(self, basics: Basics) -> Stage:
        """Where its memos go ahead of its row. Admission closes that, with the answer."""
        if self.stage is None:
            self.stage = basics.store.staging.open(self.caller.principal.name, basics.node_id)
            self.request = requests.staged(self.request, self.stage.job_id)
        return self.stage
