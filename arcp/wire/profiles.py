"""The few places where no one form suits every peer. A stranger gets the specification's."""

import re
from dataclasses import dataclass
from typing import Literal

from arcp.wire import features
from arcp.wire.messages import Hello, Welcome

_ULID = "[0-9A-HJKMNP-TV-Z]{26}"


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientProfile:
    """How a runtime must speak to a kind of client."""

    name: str
    # How to refuse a submit while other jobs are in flight, for clients that take any
    # `session.error` as the failure of them all.
    refusal: Literal["nack", "job_error", "accept_then_error"] = "nack"
    positions: bool = False
    budget_as_text: bool = False
    only_error_status: bool = False  # `final_status` of a job.error must be "error"
    result_fields: tuple[str, ...] = ("result", "output")  # the first is the one that it needs
    history_delay: float = 0.0  # it listens for a job only some time after `job.subscribed`
    announce_children: bool = True  # False where a child's acceptance would answer a submit


@dataclass(frozen=True, slots=True, kw_only=True)
class RuntimeProfile:
    """What a client must expect of a kind of runtime."""

    name: str
    subscriptions_restart_seq: bool = False


CLIENTS = {
    profile.name: profile
    for profile in (
        ClientProfile(name="specification"),
        ClientProfile(
            name="native", positions=True, result_fields=("result",), announce_children=False
        ),
        ClientProfile(
            name="python",
            refusal="accept_then_error",
            budget_as_text=True,
            only_error_status=True,
            history_delay=0.05,
            announce_children=False,
        ),
        ClientProfile(name="typescript", refusal="job_error"),
        ClientProfile(name="go", result_fields=("output", "result"), announce_children=False),
    )
}


def of_client(message_id: str | None, hello: Hello) -> ClientProfile:
    offered = hello.capabilities
    if offered and features.POSITIONS in (offered.features or ()):
        return CLIENTS["native"]
    if offered and offered.agents == [] and re.fullmatch(_ULID, message_id or ""):
        return CLIENTS["python"]
    if re.fullmatch(f"msg_{_ULID}", message_id or ""):
        return CLIENTS["typescript"]
    if hello.client and hello.client.name == "arcp-go-client":
        return CLIENTS["go"]
    return CLIENTS["specification"]


def of_runtime(welcome: Welcome) -> RuntimeProfile:
    if re.fullmatch(f"rtk_{_ULID}", welcome.resume_token or ""):
        return RuntimeProfile(name="python", subscriptions_restart_seq=True)
    return RuntimeProfile(name="specification")
