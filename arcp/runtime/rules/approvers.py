"""The principals that a job's questions name. The row has them, and an index follows it."""

from collections.abc import Iterable, Mapping

from arcp.errors import InvalidRequest
from arcp.runtime.rules.identity import Principal
from arcp.store.rows import JobRow
from arcp.store.writes import SetApprover

_MOST_FOR_A_QUESTION = 100


def checked(given: object) -> list[str] | None:
    """The names, sorted and each once. One name may stand alone."""
    if given is None:
        return None
    listed = [given] if isinstance(given, str) else given
    if not isinstance(listed, Iterable) or isinstance(listed, Mapping | bytes):
        raise InvalidRequest(f"approvers is a list of principals' names, not {given!r:.80}")
    names = {_name(one) for one in listed}
    if not names:  # To take this for no restriction would let the submitter approve.
        raise InvalidRequest("approvers is empty, so nobody could answer; name a principal")
    if len(names) > _MOST_FOR_A_QUESTION:
        raise InvalidRequest(
            f"a question takes at most {_MOST_FOR_A_QUESTION} approvers, not {len(names)}"
        )
    return sorted(names)


def _name(given: object) -> str:
    if not isinstance(given, str):
        raise InvalidRequest(f"the approver {given!r:.80} is not a principal's name, which is text")
    if given == "*":
        raise InvalidRequest(
            "the approver '*' is no name, and approvers takes no patterns; see a policy's answer"
        )
    try:
        return str.__str__(Principal(given).name)
    except InvalidRequest as error:
        raise InvalidRequest(f"the approver {given!r:.80} is refused: {error.message}") from None


def name(job: JobRow, question_id: str, names: list[str] | None) -> list[SetApprover]:
    """Change the row, and return the writes that keep the index in step."""
    state, before = job.state, _awaited(job)
    open = {id: others for id, others in (state.approvers or {}).items() if id != question_id}
    if names:
        open[question_id] = names
        state.ever_approvers = sorted({*names, *(state.ever_approvers or ())})
    state.approvers = open or None
    return _changes(job, before)


def dismiss(job: JobRow) -> list[SetApprover]:
    """As `name`, for the job's end."""
    before, job.state.approvers = _awaited(job), None
    return _changes(job, before)


def _awaited(job: JobRow) -> set[str]:
    return set[str]().union(*(job.state.approvers or {}).values())


def _changes(job: JobRow, before: set[str]) -> list[SetApprover]:
    now = _awaited(job)
    return [
        SetApprover(job.id, one, job.created_at, int(one in now)) for one in sorted(now ^ before)
    ]
