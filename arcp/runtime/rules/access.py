"""May they? Every answer to what a caller may do with an agent, a job or an artifact."""

from collections.abc import Iterable

from arcp.errors import ArtifactNotFound, JobNotFound, PermissionDenied
from arcp.runtime.rules import lifecycle
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.offers import Offer
from arcp.runtime.rules.policy import Permissions
from arcp.runtime.rules.visibility import Sight
from arcp.store.rows import AnswerSignal, ArtifactRow, CancelSignal, JobRow, Signal, Tombstone
from arcp.wire import features


def require_run(caller: Caller, offer: Offer) -> None:
    if not caller.permissions.may_run(offer.name, offer.version):
        raise PermissionDenied(f"the policy does not let {caller.principal.name} run {offer.id}")


def owns(caller: Caller, thing: JobRow | Tombstone | ArtifactRow) -> bool:
    return thing.principal == caller.principal.name


def sight_of(caller: Caller, job: JobRow | Tombstone) -> Sight | None:
    """`None` if the caller may not know of the job."""
    if owns(caller, job):
        return Sight.ALL
    return sight_by_ties(caller, job.principal, is_approver=is_approver(caller, job))


def sight_by_ties(caller: Caller, owner: str, *, is_approver: bool = False) -> Sight | None:
    permissions = caller.permissions
    if owner == caller.principal.name or permissions.may_inspect(owner):
        return Sight.ALL
    if permissions.may_watch(owner):
        return Sight.LOG
    if not takes_part_of_a_log(caller):
        return None
    if permissions.may_answer(owner):
        return Sight.QUESTIONS
    return Sight.NAMED if is_approver or permissions.may_cancel(owner) else None


def takes_part_of_a_log(caller: Caller) -> bool:
    """Any other client would take it for the whole. A job acts only for its own principal."""
    return features.TEAMS in caller.features and caller.parent is None


def is_approver(caller: Caller, job: JobRow | Tombstone) -> bool:
    """Whether any of the job's questions has named the caller."""
    return isinstance(job, JobRow) and caller.name in (job.state.ever_approvers or ())


def may_see(caller: Caller, job: JobRow | Tombstone) -> bool:
    return sight_of(caller, job) is not None


def require_sight(caller: Caller, job: JobRow) -> Sight:
    if (sight := sight_of(caller, job)) is None:
        raise no_such_job(job.id)
    return sight


def visible_job(
    caller: Caller, id: str, job: JobRow | Tombstone | None, now: float, *, followed: bool = False
) -> JobRow:
    """`job`, which the store has under `id`, if the caller may read and follow it.

    A caller that has `followed` the job since before it expired still sees it. Only the owner
    learns that a job has expired, and a stranger learns nothing (§6.6).
    """
    if job is None or not may_see(caller, job):
        raise no_such_job(id)
    if isinstance(job, JobRow) and (followed or not lifecycle.has_expired(job, now)):
        return job
    raise lifecycle.expired(job) if owns(caller, job) else no_such_job(id)


def require_subscription(caller: Caller, job: JobRow | Tombstone | None, now: float) -> None:
    """The one refusal that tells a stranger of a job, because §7.6 prescribes its code."""
    if isinstance(job, JobRow) and not (may_see(caller, job) or lifecycle.has_expired(job, now)):
        raise PermissionDenied(f"job {job.id} belongs to another principal")


def no_such_job(id: str) -> JobNotFound:
    return JobNotFound(f"there is no job {id[:80]!r}")


def watches(caller: Caller, owner: str) -> bool:
    """Whether the caller sees that principal's spending and schedules."""
    return owner == caller.principal.name or caller.permissions.may_watch(owner)


def listed_principals(caller: Caller, everyone: Iterable[str]) -> set[str]:
    """Those of whom the caller's listings hold every job."""
    others = (name for name in everyone if sight_by_ties(caller, name) is not None)
    return {caller.principal.name, *others}


def require_overview(permissions: Permissions) -> None:
    """For a strict runtime's totals, which count the jobs and sessions of every principal."""
    if "*" not in (*permissions.watch, *permissions.inspect):
        raise PermissionDenied('a strict runtime shows its totals only to a policy with watch="*"')


def require_control(
    caller: Caller, job: JobRow, signal: Signal, *, submitted: bool = False
) -> None:
    """Raise unless the caller may cancel the job, send to it, or answer some question (§7.4).

    `submitted` says that the caller's session has taken the job over as its submitter.
    """
    if not may_see(caller, job):
        raise no_such_job(job.id)
    if owns(caller, job):
        if not (submitted or _controls_own(caller, job)):
            raise PermissionDenied(f"only the session that submitted job {job.id} may cancel it")
    elif isinstance(signal, CancelSignal):
        if not caller.permissions.may_cancel(job.principal):
            raise _not_by_policy(caller, job, "cancel")
    elif isinstance(signal, AnswerSignal):
        if not (answers_for_owner(caller, job) or is_approver(caller, job)):
            raise _not_by_policy(caller, job, "answer")
    else:
        require_owner(caller, job, "send to")


def _controls_own(caller: Caller, job: JobRow) -> bool:
    same_session = caller.session_id is not None and job.session_id == caller.session_id
    return same_session or features.CONTROL in caller.features


def may_cancel(caller: Caller, job: JobRow) -> bool:
    if owns(caller, job):
        return _controls_own(caller, job)
    return caller.permissions.may_cancel(job.principal)


def answerable(caller: Caller, job: JobRow) -> list[str]:
    """The ids of the open questions that the caller may answer."""
    if job.status != "input_required":
        return []
    named, for_owner = job.state.approvers or {}, answers_for_owner(caller, job)
    open = job.state.questions or ()
    return [id for id in open if (caller.name in named[id] if id in named else for_owner)]


def answers_for_owner(caller: Caller, job: JobRow) -> bool:
    """Whether the caller may answer the job's questions that name no approvers."""
    return answers_for(caller, job.principal)


def answers_for(caller: Caller, owner: str) -> bool:
    return owner == caller.principal.name or caller.permissions.may_answer(owner)


def _not_by_policy(caller: Caller, job: JobRow, field: str) -> PermissionDenied:
    return PermissionDenied(
        f"job {job.id} belongs to another principal, and the policy does not let "
        f"{caller.principal.name} {field} it"
    )


def require_owner(caller: Caller, job: JobRow | Tombstone, action: str) -> None:
    """For a job that the caller may see. `action` is a verb, such as "delete"."""
    if not owns(caller, job):
        raise PermissionDenied(f"only its owner, {job.principal}, may {action} job {job.id}")


def require_log(caller: Caller, job: JobRow) -> None:
    if require_sight(caller, job) < Sight.LOG:
        raise _not_by_policy(caller, job, "watch")


def may_read_input(caller: Caller, job: JobRow) -> bool:
    return sight_of(caller, job) is Sight.ALL or is_approver(caller, job)


def require_input(caller: Caller, job: JobRow) -> None:
    """For a job that the caller may see."""
    if not may_read_input(caller, job):
        raise _not_by_policy(caller, job, "inspect")


def may_read_artifact(caller: Caller, artifact: ArtifactRow) -> bool:
    """A watcher sees what a job has made, but not what its owner has uploaded."""
    sight = sight_by_ties(caller, artifact.principal)
    return sight is Sight.ALL or (sight is Sight.LOG and artifact.job_id is not None)


def require_release(caller: Caller, artifact: ArtifactRow) -> None:
    if not owns(caller, artifact):
        raise ArtifactNotFound(f"artifact {artifact.id} belongs to another principal")
