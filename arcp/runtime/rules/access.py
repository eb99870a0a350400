"""May they? Every answer to what a caller may do with an agent, a job or an artifact."""

from collections.abc import Iterable

from arcp.errors import ArtifactNotFound, JobNotFound, PermissionDenied
from arcp.runtime.rules import lifecycle
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.offers import Offer
from arcp.runtime.rules.policy import Permissions
from arcp.store.rows import ArtifactRow, JobRow, Tombstone
from arcp.wire import features


def require_run(caller: Caller, offer: Offer) -> None:
    if not caller.permissions.may_run(offer.name, offer.version):
        raise PermissionDenied(f"the policy does not let {caller.principal.name} run {offer.id}")


def owns(caller: Caller, thing: JobRow | Tombstone | ArtifactRow) -> bool:
    return thing.principal == caller.principal.name


def may_see(caller: Caller, job: JobRow | Tombstone) -> bool:
    return owns(caller, job) or caller.permissions.may_watch(job.principal)


def visible_job(
    caller: Caller, id: str, job: JobRow | Tombstone | None, now: float, *, followed: bool = False
) -> JobRow:
    """`job`, which the store has under `id`, if the caller may read and follow it.

    A caller that has `followed` the job since before it expired still sees it. Only the owner
    learns that a job has expired, and a stranger learns nothing (§6.6).
    """
    if job is None or not may_see(caller, job):
        raise _no_such_job(id)
    if isinstance(job, JobRow) and (followed or not lifecycle.has_expired(job, now)):
        return job
    raise lifecycle.expired(job) if owns(caller, job) else _no_such_job(id)


def require_subscription(caller: Caller, job: JobRow | Tombstone | None, now: float) -> None:
    """The one refusal that tells a stranger of a job, because §7.6 prescribes its code."""
    if isinstance(job, JobRow) and not (may_see(caller, job) or lifecycle.has_expired(job, now)):
        raise PermissionDenied(f"job {job.id} belongs to another principal")


def _no_such_job(id: str) -> JobNotFound:
    return JobNotFound(f"there is no job {id[:80]!r}")


def listed_principals(caller: Caller, everyone: Iterable[str]) -> set[str]:
    """Those whose jobs the caller's listings hold."""
    return {caller.principal.name, *filter(caller.permissions.may_watch, everyone)}


def require_overview(permissions: Permissions) -> None:
    """For a strict runtime's totals, which count the jobs and sessions of every principal."""
    if "*" not in permissions.watch:
        raise PermissionDenied('a strict runtime shows its totals only to a policy with watch="*"')


def require_control(caller: Caller, job: JobRow, *, submitted: bool = False) -> None:
    """Raise unless the caller may cancel the job, answer it and send to it (§7.4).

    `submitted` says that the caller's session has taken the job over as its submitter.
    """
    if not may_see(caller, job):
        raise _no_such_job(job.id)
    if not owns(caller, job):
        raise PermissionDenied(f"job {job.id} belongs to another principal")
    same_session = caller.session_id is not None and job.session_id == caller.session_id
    if not (same_session or submitted or features.CONTROL in caller.features):
        raise PermissionDenied(f"only the session that submitted job {job.id} may cancel it")


def require_owner(caller: Caller, job: JobRow | Tombstone, action: str) -> None:
    """For a job that the caller may see. `action` is a verb, such as "delete"."""
    if not owns(caller, job):
        raise PermissionDenied(f"only its owner, {job.principal}, may {action} job {job.id}")


def require_input(caller: Caller, job: JobRow) -> None:
    """For a job that the caller may see."""
    if not (owns(caller, job) or caller.permissions.may_inspect(job.principal)):
        raise PermissionDenied(f"the policy does not let {caller.principal.name} inspect {job.id}")


def may_read_artifact(caller: Caller, artifact: ArtifactRow) -> bool:
    """A watcher sees what a job has made, but not what its owner has uploaded."""
    made_by_job = artifact.job_id is not None
    return owns(caller, artifact) or (
        made_by_job and caller.permissions.may_watch(artifact.principal)
    )


def require_release(caller: Caller, artifact: ArtifactRow) -> None:
    if not owns(caller, artifact):
        raise ArtifactNotFound(f"artifact {artifact.id} belongs to another principal")
