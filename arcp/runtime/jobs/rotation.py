"""Replacing the credential of a running job (§9.8)."""

import msgspec

from arcp.errors import InternalError, InvalidRequest
from arcp.runtime.core.journal import Journal
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.vault import Vault
from arcp.values import Credential
from arcp.wire import records


def held_by(job: Job) -> dict[str, Credential]:
    """Its credentials, by the id that revokes each. A job that is over has none."""
    return {} if job.over or job.credentials is None else job.credentials.current


async def rotate(job: Job, known_as: str, vault: Vault, journal: Journal) -> Credential:
    """The new credential keeps the id `known_as`, by which the job and its submitter know it."""
    if known_as not in (one.id for one in held_by(job).values()):
        raise InvalidRequest(f"the job has no credential {known_as!r}")
    job.expire_if_due()  # Its timer may not have had its turn yet.
    job.require_live()
    issued = await vault.issue(job.row, known_as)
    if issued is None:
        raise InternalError("the provisioner issued no replacement for the credential")
    if job.over:
        vault.retire(issued.id)
    job.require_live()
    for id in held_by(job):
        vault.retire(id)
    journal.write(issued.keep)
    job.hold({issued.id: issued.credential})
    job.note(renew_at=issued.renew_at)
    job.log.keep_secrets(job.id, [issued.credential])
    body = {"phase": records.CREDENTIAL_ROTATED, "id": known_as}
    job.emit(records.ROTATION, b"status", msgspec.json.encode(body))
    await journal.committed()
    return issued.credential
