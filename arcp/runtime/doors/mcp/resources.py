"""Jobs and artifacts as resources, by which a caller that was cut off still gets its result."""

import re
from typing import Any

import msgspec
from mcp import types

from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.doors.mcp import asking, parts, results
from arcp.runtime.doors.mcp.asking import Wish
from arcp.runtime.doors.mcp.descendants import Descendants
from arcp.runtime.doors.mcp.jobs import Jobs
from arcp.runtime.doors.mcp.results import JOB_SCHEME, Value
from arcp.runtime.doors.mcp.story import Story
from arcp.values import ARTIFACT_SCHEME
from arcp.wire import messages as m

Contents = list[types.TextResourceContents | types.BlobResourceContents]

_JSON = "application/json"
_URI = re.compile(r"(?P<uri>arcp://(?:jobs|artifacts)/[^?]+)(?:\?offset=(?P<offset>[0-9]{1,18}))?")
_PAGE = 50
_MOST_QUESTIONS = 8

TEMPLATES = [
    types.ResourceTemplate(
        name="job",
        uri_template=JOB_SCHEME + "{id}",
        description="A job's status, its open questions and its result.",
        mime_type=_JSON,
    ),
    types.ResourceTemplate(
        name="artifact",
        uri_template=ARTIFACT_SCHEME + "{id}",
        description="A file that a job has made.",
    ),
]


async def listed(jobs: Jobs, cursor: str | None) -> types.ListResourcesResult:
    page = await jobs.page(m.ListJobs(limit=_PAGE, cursor=cursor))
    resources = [
        types.Resource(
            name=job.job_id,
            uri=JOB_SCHEME + job.job_id,
            description=f"A job of {job.agent} from {job.created_at}: {job.status}",
            mime_type=_JSON,
        )
        for job in page.jobs or ()
    ]
    return types.ListResourcesResult(resources=resources, next_cursor=page.next_cursor)


async def read(jobs: Jobs, asked: str, *, as_an_event: bool) -> Contents:
    found = _URI.fullmatch(asked)
    if found is None:
        raise InvalidRequest(
            f"a resource is {JOB_SCHEME}ID or {ARTIFACT_SCHEME}ID, not {asked!r:.80}"
        )
    uri, offset = found["uri"], int(found["offset"]) if found["offset"] else None
    if uri.startswith(JOB_SCHEME):
        return await _job(jobs, uri, offset, as_an_event)
    value = Value(*await jobs.artifact(uri))
    if offset is not None:
        return parts.part(value, uri, offset)
    contents: Contents = [value.as_resource(uri)]
    if as_an_event and not parts.fit_an_event(*contents):
        raise parts.needed_for(uri, "the artifact")
    return contents


async def _job(jobs: Jobs, uri: str, offset: int | None, as_an_event: bool) -> Contents:
    job = await jobs.describe(uri.removeprefix(JOB_SCHEME))
    story = Story(job.job_id)
    await story.catch_up(jobs, job)
    whole = await story.in_full(jobs)
    if offset is not None:
        if whole.end is None:
            raise InvalidRequest(f"job {job.job_id} has no result yet")
        return parts.part(results.value_of(whole), uri, offset)
    wishes = [] if story.end else asking.wishes(story, job) + await Descendants(jobs).wishes(job)
    contents = _contents(uri, job, whole, wishes)
    if as_an_event and not parts.fit_an_event(*contents):
        return _contents(uri, job, story, wishes, parts.needed_for(uri, "the result"))
    return contents


def _contents(
    uri: str, job: m.JobSummary, story: Story, wishes: list[Wish], instead: ARCPError | None = None
) -> Contents:
    """A streamed result follows as a second content."""
    end, stream = story.end, []
    fields: dict[str, Any] = {
        "id": job.job_id,
        "agent": job.agent,
        "status": (end.final_status if end else None) or job.status,
        "waiting_for": None if end else job.waiting_for,
        "questions": [
            {
                "id": one.question_id,
                "job_id": one.job_id,
                "prompt": one.prompt,
                "schema": one.schema,
                "approvers": one.approvers,
            }
            for one in wishes[:_MOST_QUESTIONS]
            if one.question_id is not None
        ],
        "said": story.said.last(story.said.length),
        "artifacts": list(story.artifacts),
    }
    try:
        if end and instead:
            raise instead
        if end and not end.result_id:
            fields["result"] = msgspec.Raw(results.value_of(story).data)
        elif end:
            stream = [results.value_of(story).as_resource(uri)]
    except ARCPError as error:
        fields["error"] = results.fields_of(error)
    return [Value(msgspec.json.encode(fields), _JSON).as_resource(uri), *stream]
