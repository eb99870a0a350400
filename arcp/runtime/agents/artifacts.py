"""The artifacts that an agent makes and reads."""

import hashlib
from collections.abc import AsyncGenerator
from contextlib import aclosing

from arcp import pieces
from arcp.ids import new_id
from arcp.runtime.core.artifacts import Artifacts
from arcp.runtime.core.journal import Journal
from arcp.runtime.jobs.job import Job
from arcp.store.rows import ArtifactRow
from arcp.store.writes import PinArtifact
from arcp.values import ARTIFACT_SCHEME, ArtifactRef, artifact_id, artifact_ref


class JobArtifacts:
    """A job makes artifacts in its principal's name, and can read only that principal's."""

    def __init__(self, job: Job, artifacts: Artifacts, journal: Journal) -> None:
        self._job = job
        self._artifacts = artifacts
        self._journal = journal

    async def put(
        self, data: pieces.Source, content_type: str, ttl: float | None, name: str | None
    ) -> ArtifactRef:
        job, owner = self._job, self._job.row.principal
        id, digest, size = new_id("art"), hashlib.sha256(), 0
        if not job.row.state.artifacts:
            job.note_artifacts()
            await self._journal.committed()
        async with aclosing(pieces.split(data)) as parts:
            async for piece, _ in parts:
                await self._artifacts.add(id, owner, size, piece)
                digest.update(piece)
                size += len(piece)
                await job.keep_pace()
        job.require_live()
        if (parent_id := job.row.spec.parent_id) is not None:
            self._journal.write(PinArtifact(parent_id, id))
        if ttl is not None:
            job.note_artifact_ttl(id, ttl)
        sha256 = digest.hexdigest()
        await self._artifacts.complete(
            ArtifactRow(
                id=id,
                principal=owner,
                job_id=job.id,
                content_type=content_type,
                size=size,
                sha256=sha256,
                expires_at=None,
                name=name,
            )
        )
        return ArtifactRef(ARTIFACT_SCHEME + id, sha256, size, content_type)

    async def open(self, ref: object) -> AsyncGenerator[bytes, None]:
        wanted, owner = artifact_ref(ref), self._job.row.principal
        found = await self._artifacts.find(artifact_id(wanted), lambda one: one.principal == owner)
        stored = self._artifacts.pieces(found.id, found.size)
        return pieces.verified(stored, wanted.sha256 or found.sha256, wanted.uri)
