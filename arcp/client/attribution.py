"""Which request an error answers, when the runtime does not say. Such runtimes answer in order."""

from collections.abc import Iterable

from arcp.client.pending import Request
from arcp.errors import ARCPError, HeartbeatLost, InvalidRequest
from arcp.wire import messages as m
from arcp.wire.profiles import RuntimeProfile

_OF_A_SUBMIT = ("AGENT_NOT_AVAILABLE", "AGENT_VERSION_NOT_AVAILABLE", "DUPLICATE_KEY")
OF_A_NAMED_JOB = ("JOB_NOT_FOUND", "PERMISSION_DENIED")


def culprit(error: ARCPError, unanswered: Iterable[Request]) -> Request | None:
    """The oldest request that can have caused `error`, or else the oldest."""
    if isinstance(error, HeartbeatLost):
        return None
    oldest = None
    for request in unanswered:
        if isinstance(request.message, m.Cancel):
            # Some runtimes answer a cancel only with the job's end: late, or never.
            fits = error.code in OF_A_NAMED_JOB and not request.outcome.done()
        elif isinstance(request.message, m.Submit):
            fits = error.code != "JOB_NOT_FOUND"
        else:
            fits = error.code not in _OF_A_SUBMIT
        if fits:
            return request
        oldest = oldest or request
    return oldest


def explain(error: ARCPError, request: Request, profile: RuntimeProfile) -> ARCPError:
    """A malformed agent name comes back as a schema's complaint, or as worth a retry."""
    submit, names = request.message, profile.agent_names
    if isinstance(submit, m.Submit) and names and not names.fullmatch(str(submit.agent)):
        return InvalidRequest(
            f"this runtime takes only agent names like {names.pattern}, not {submit.agent!r}"
        )
    return error
