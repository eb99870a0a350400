"""The principals that a job's questions name. The row has them, and an index follows it."""

from collections.abc import Iterable, Mapping

from arcp.errors import InvalidRequest, PermissionDenied
from arcp.runtime.rules.identity import Principal
from arcp.store.rows import AnswerSignal, JobRow
from arcp.store.writes import SetApprover

Approvers = str | Iterable[str] | None

# With a question's id, it names the memo of who answered. This is a stored format.
ANSWERED_BY = "answered_by:"

_MOST_FOR_A_QUESTION = 100
_MOST_FOR_A_JOB = 1000


def checked_approvers(given: object) -> list[str] | None:
    """The names, sorted and each once. One name may stand alone."""
    if given is None:
        return None
    if isinstance(given, str) and "," in given:  # In a list, a name may have a comma.
        raise InvalidRequest(
            f"approvers is a list of names, not one text with commas: {given!r:.80}"
        )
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
    if given != given.strip():
        raise InvalidRequest(f"the approver {given!r:.80} has white space at an end")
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
    now = _awaited(job)
    return [
        SetApprover(
            job.id, one, job.created_at, SetApprover.AWAITED if one in now else SetApprover.LIVE
        )
        for one in sorted(now ^ before)
    ]


def dismiss(job: JobRow) -> list[SetApprover]:
    """As `name`, for the job's end."""
    job.state.approvers = None
    named = job.state.ever_approvers or ()
    return [SetApprover(job.id, one, job.created_at, SetApprover.ENDED) for one in named]


def _awaited(job: JobRow) -> set[str]:
    return set[str]().union(*(job.state.approvers or {}).values())


def require_room(job: JobRow, names: list[str]) -> None:
    if len({*names, *(job.state.ever_approvers or ())}) > _MOST_FOR_A_JOB:
        raise InvalidRequest(f"a job's questions name at most {_MOST_FOR_A_JOB} approvers in all")


def require_entitled(job: JobRow, answer: AnswerSignal) -> None:
    """For a question that is open."""
    if (names := (job.state.approvers or {}).get(answer.question_id)) is None:
        if answer.only_if_named:
            raise PermissionDenied(f"that question of job {job.id} does not name {answer.by}")
    elif answer.by not in names:
        raise PermissionDenied(
            f"only {_either(names)} may answer that question of job {job.id}",
            details={"approvers": names},
        )


def is_from(answer: AnswerSignal, giver: bytes | None) -> bool:
    """`giver` is the memo of who gave the answer that the job has taken."""
    return not answer.only_if_named if giver is None else giver.decode() == answer.by


def _either(names: list[str]) -> str:
    return " or ".join(names) if len(names) <= 5 else f"one of its {len(names)} approvers"
