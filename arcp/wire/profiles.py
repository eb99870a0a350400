"""The few places where no one form suits every peer. A stranger gets the specification's."""

import math
import re
from dataclasses import dataclass

from msgspec import Raw

from arcp.wire import features
from arcp.wire.messages import ABSENT, Hello, Welcome

_ULID = "[0-9A-HJKMNP-TV-Z]{26}"
_UUID7 = "[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}"
# The Go client can be renamed, but no other lists its features in this order.
_GO_FEATURES = (
    *("heartbeat", "ack", "list_jobs", "subscribe", "agent_versions", "lease_expires_at"),
    *("cost.budget", "model.use", "provisioned_credentials", "progress", "result_chunk"),
)
_ENOUGH_FEATURES = 6  # Fewer could be in that order by chance.


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientProfile:
    """How a runtime must speak to a kind of client."""

    name: str
    own_spellings: bool = False  # It has its own names for fields, which `arcp.wire.ruby` knows.
    # False where it takes a `session.error` as the failure of all its calls. The next five
    # describe such a client further.
    takes_nacks: bool = True
    # It gives each `job.accepted`, and each `job.error` of a job that it has no handle on, to its
    # oldest submit.
    errors_answer_submits: bool = False
    subscriptions_are_handles: bool = False  # a subscription displaces a submit's handle
    notices_close: bool = True  # False where its calls wait on after the link has closed
    strict_credentials: bool = False  # an acceptance with another scheme than bearer is lost
    # It listens for a job only some time after `job.subscribed`. Pings tell when, if it takes them.
    history_delay: float = 0.0
    takes_repeats: bool = True  # False where a job's second acceptance blocks all its submits
    end_delay: float = 0.0  # a submit that meets its acceptance and its end together gets neither
    takes_large_results: bool = False  # its frames hold them, and it does not join chunks unasked
    positions: bool = False
    budget_as_text: bool = False
    only_error_status: bool = False  # `final_status` of a job.error must be "error"
    result_fields: tuple[str, ...] = ("result", "output")  # the first is the one that it needs
    announce_children: bool = True  # False where a child's acceptance would answer a submit


@dataclass(frozen=True, slots=True, kw_only=True)
class LinkCap:
    """The most that a runtime sends on one link. Then it cancels the link's jobs and closes it."""

    frames: int
    size: int
    error: str  # It sends this message first, in an error that names no request.


@dataclass(frozen=True, slots=True, kw_only=True)
class RuntimeProfile:
    """What a client must expect of a kind of runtime."""

    name: str
    own_spellings: bool = False  # It has its own names for fields, which `arcp.wire.ruby` knows.
    # An event has the number that its submitter's session gave it, however and wherever it is sent.
    events_keep_numbers: bool = False
    # A lost link's close stops the frames of all its session's jobs, even after a resume.
    late_close_drops_jobs: bool = False
    marks_last_chunk: bool = True  # False where that is left to the agent, which may not
    subscriptions_restart_seq: bool = False  # so a replay cannot be told from a subscription
    history_precedes_reply: bool = False
    resume_keeps_jobs: bool = True  # False where a running job's later frames are never sent
    resume_needs_replay: bool = False  # it refuses a resume that has missed nothing
    drops_repeated_ids: bool = False
    repeats_are_silent: bool = False  # a repeated key gets `job.accepted`, but not the job's frames
    refuses_with_job_error: bool = True
    accepts_first: bool = False  # A job's error never comes before its acceptance.
    numbers_out_of_order: bool = False  # Frames swap places, and a resume can leave a gap.
    history_is_jumbled: bool = False  # It has copies of events, and live ones come in between.
    strands_jobs: bool = False  # A job that sends as its link drops may stay listed as running.
    # It closes a link with these codes for a lost heartbeat or a limit, and goes on serving.
    passing_closes: tuple[int, ...] = ()
    link_cap: LinkCap | None = None
    ack_lag: int = 0  # frames to leave unacknowledged, where an ack deletes subscribers' history
    longest_runtime: float = math.inf
    longest_key: float = math.inf
    agent_names: re.Pattern[str] | None = None


CLIENTS = {
    profile.name: profile
    for profile in (
        ClientProfile(name="specification"),
        ClientProfile(
            name="native", positions=True, result_fields=("result",), announce_children=False
        ),
        ClientProfile(
            name="python",
            takes_nacks=False,
            subscriptions_are_handles=True,
            strict_credentials=True,
            budget_as_text=True,
            only_error_status=True,
            history_delay=0.05,
            announce_children=False,
        ),
        ClientProfile(
            name="typescript",
            takes_nacks=False,
            errors_answer_submits=True,
            notices_close=False,
            strict_credentials=True,
            takes_large_results=True,
            announce_children=False,
        ),
        ClientProfile(
            name="csharp", takes_nacks=False, notices_close=False, announce_children=False
        ),
        ClientProfile(
            name="go",
            takes_repeats=False,
            end_delay=0.002,
            result_fields=("output", "result"),
            announce_children=False,
        ),
        ClientProfile(
            name="ruby",
            own_spellings=True,
            takes_large_results=True,
            result_fields=("result",),
            announce_children=False,
        ),
    )
}

RUNTIMES = {
    profile.name: profile
    for profile in (
        RuntimeProfile(name="specification"),
        RuntimeProfile(
            name="python",
            subscriptions_restart_seq=True,
            history_precedes_reply=True,
            resume_keeps_jobs=False,
            repeats_are_silent=True,
            refuses_with_job_error=False,
            ack_lag=1000,
            passing_closes=(1000, 1009),
            longest_runtime=86400,
            longest_key=256,
            agent_names=re.compile(r"[a-zA-Z][a-zA-Z0-9._-]*(@[a-zA-Z0-9][a-zA-Z0-9._-]*)?"),
        ),
        RuntimeProfile(
            name="typescript",
            history_precedes_reply=True,
            resume_keeps_jobs=False,
            resume_needs_replay=True,
            drops_repeated_ids=True,
            accepts_first=True,
            strands_jobs=True,
            passing_closes=(1005, 1009),
            link_cap=LinkCap(
                frames=10_000, size=16 * 2**20, error="Per-session buffered envelope cap exceeded"
            ),
            repeats_are_silent=True,
            agent_names=re.compile(r"[a-z0-9][a-z0-9._-]*(@.+)?"),
        ),
        RuntimeProfile(
            name="ruby",
            own_spellings=True,
            events_keep_numbers=True,
            late_close_drops_jobs=True,
            marks_last_chunk=False,
            history_precedes_reply=True,
            resume_keeps_jobs=False,
            repeats_are_silent=True,
            refuses_with_job_error=False,
        ),
        RuntimeProfile(
            name="go",
            repeats_are_silent=True,
            refuses_with_job_error=False,
            numbers_out_of_order=True,
            history_is_jumbled=True,
            passing_closes=(1000, 1009),
            ack_lag=1000,
        ),
        RuntimeProfile(name="csharp", repeats_are_silent=True, refuses_with_job_error=False),
        RuntimeProfile(name="fsharp", repeats_are_silent=True, refuses_with_job_error=False),
    )
}


def of_client(message_id: str | None, hello: Hello, timestamp: Raw = ABSENT) -> ClientProfile:
    offered = hello.capabilities
    is_respelled = hello.client_name is not None and hello.client is None
    if is_respelled and re.fullmatch(_UUID7, message_id or ""):
        return CLIENTS["ruby"]
    if offered and features.POSITIONS in (offered.features or ()):
        return CLIENTS["native"]
    if offered and offered.agents == [] and re.fullmatch(_ULID, message_id or ""):
        return CLIENTS["python"]
    if re.fullmatch(f"msg_{_ULID}", message_id or ""):
        # C# and PHP have such ids too. Unlike TypeScript, they stamp their frames.
        if not timestamp:
            return CLIENTS["typescript"]
        if _is_from_csharp(timestamp):
            return CLIENTS["csharp"]
    if (hello.client and hello.client.name == "arcp-go-client") or (
        re.fullmatch(_UUID7, message_id or "") and offered and _in_go_order(offered.features or [])
    ):
        return CLIENTS["go"]
    return CLIENTS["specification"]


def _in_go_order(offered: list[str]) -> bool:
    """A program may leave some out. The specification's order has `agent_versions` last."""
    known = [feature for feature in offered if feature in _GO_FEATURES]
    telling = len(known) >= _ENOUGH_FEATURES and "agent_versions" in known[:-1]
    return telling and known == [feature for feature in _GO_FEATURES if feature in known]


def of_runtime(
    message_id: str | None, welcome: Welcome, timestamp: Raw = ABSENT, hello_id: str = ""
) -> RuntimeProfile:
    """By the forms of its ids: a runtime's name is its operator's choice."""
    token = welcome.resume_token or ""
    if re.fullmatch(f"rtk_{_ULID}", token):
        return RUNTIMES["python"]
    is_respelled = welcome.runtime_name is not None and welcome.runtime is None
    if is_respelled and re.fullmatch("[A-Za-z0-9_-]{32}", token):
        return RUNTIMES["ruby"]
    if welcome.accepted_at is None and not (welcome.runtime and welcome.runtime.name == "arcp"):
        # A runtime that is written from the specification may well have either form of token.
        id = message_id or ""
        if re.fullmatch("rt_[0-9a-f]{64}", token) and re.fullmatch(f"msg_{_ULID}", id):
            if not timestamp:
                return RUNTIMES["typescript"]
            if _is_from_csharp(timestamp):
                return RUNTIMES["csharp"]
        if re.fullmatch(_ULID, token) and re.fullmatch(_UUID7, id):
            return RUNTIMES["go"]
        if re.fullmatch(_ULID, token) and id and id == hello_id:
            return RUNTIMES["fsharp"]
    return RUNTIMES["specification"]


def _is_from_csharp(timestamp: Raw) -> bool:
    """It writes UTC as an offset, where PHP writes a Z."""
    return bytes(timestamp).endswith(b'+00:00"')
