"""The table of the door's operations, from which both its routes and its document are made."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from starlette.responses import Response

from arcp.runtime.doors.http import artifacts, jobs, replies, results, shapes, streams
from arcp.runtime.doors.http.call import Call
from arcp.runtime.service.transfers import BINARY
from arcp.values import ArtifactRef, JobInfo


class Media(NamedTuple):
    """A body that is not one JSON value of a known type."""

    content_types: tuple[str, ...]


class Operation(NamedTuple):
    """A handler that returns nothing has written its own response."""

    name: str
    method: str
    path: str
    handler: Callable[[Call], Awaitable[Response | None]]
    summary: str
    answers: Mapping[int, tuple[str, Any]]  # Each status has its meaning, and its body's type.
    body: Any = None
    query: type[shapes.Given] = shapes.NoQuery
    headers: tuple[str, ...] = ()


KEY, LAST_EVENT_ID, RANGE = "Idempotency-Key", "Last-Event-ID", "Range"
# Generators read only the first type that they know.
_FILE = Media((BINARY, "*/*"))
_RESULT = Media((replies.JSON, "*/*"))
_EVENTS = Media((streams.CONTENT_TYPE,))
_ACCEPTED = {202: ("The job is stored. A repeat of its key gives the first job.", JobInfo)}
_DONE = {204: ("It is done, and stored.", None)}
_JOB, _ARTIFACT = "/api/jobs/{id}", "/api/artifacts/{id}"

ALL = (
    Operation(
        "listAgents",
        "GET",
        "/api/agents",
        jobs.agents,
        "List the agents",
        {200: ("The agents, with their schemas.", shapes.Agents)},
    ),
    Operation(
        "submit",
        "POST",
        "/api/jobs",
        jobs.submit,
        "Start a job",
        _ACCEPTED,
        body=shapes.Submit,
        headers=(KEY,),
    ),
    Operation(
        "listJobs",
        "GET",
        "/api/jobs",
        jobs.search,
        "List jobs",
        {200: ("One page.", shapes.Jobs)},
        query=shapes.JobsQuery,
    ),
    Operation("getJob", "GET", _JOB, jobs.describe, "Describe a job", {200: ("The job.", JobInfo)}),
    Operation("deleteJob", "DELETE", _JOB, jobs.delete, "Delete a job that has ended", _DONE),
    Operation(
        "getResult",
        "GET",
        f"{_JOB}/result",
        results.result,
        "Wait for a job's result",
        {
            200: ("Its value as JSON, or its stream. One that fails midway is cut off.", _RESULT),
            202: ("The timeout has passed, and the job goes on.", JobInfo),
            424: ("The job failed, timed out or was cancelled, with this error.", shapes.Problem),
        },
        query=shapes.ResultQuery,
    ),
    Operation(
        "getEvents",
        "GET",
        f"{_JOB}/events",
        streams.events,
        "Follow a job's events",
        {
            200: ("Server-sent events, through the one named `end`.", _EVENTS),
            204: ("The caller has had the job's end.", None),
        },
        query=shapes.EventsQuery,
        headers=(LAST_EVENT_ID,),
    ),
    Operation(
        "getQuestions",
        "GET",
        f"{_JOB}/questions",
        jobs.questions,
        "List a job's open questions",
        {200: ("Those that you may see.", shapes.Questions)},
    ),
    Operation(
        "getInput",
        "GET",
        f"{_JOB}/input",
        jobs.input,
        "Read a job's input",
        {200: ("Its secrets are masked for all but the owner.", Any)},
    ),
    Operation(
        "cancel", "POST", f"{_JOB}/cancel", jobs.cancel, "Cancel a job", _DONE, body=shapes.Cancel
    ),
    Operation(
        "answer",
        "POST",
        f"{_JOB}/answer",
        jobs.answer,
        "Answer a job's question",
        _DONE,
        body=shapes.Answer,
    ),
    Operation(
        "send",
        "POST",
        f"{_JOB}/send",
        jobs.send,
        "Send a job a message",
        _DONE,
        body=shapes.Send,
        headers=(KEY,),
    ),
    Operation(
        "rerun",
        "POST",
        f"{_JOB}/rerun",
        jobs.rerun,
        "Start a new job with the same request",
        _ACCEPTED,
        body=shapes.Rerun,
        headers=(KEY,),
    ),
    Operation(
        "putArtifact",
        "POST",
        "/api/artifacts",
        artifacts.upload,
        "Upload a file",
        {201: ("Pass this in a job's input.", ArtifactRef)},
        body=Media((BINARY,)),
        query=shapes.UploadQuery,
    ),
    Operation(
        "getArtifact",
        "GET",
        _ARTIFACT,
        artifacts.download,
        "Download a file",
        {
            200: ("The file, with its own content type.", _FILE),
            206: ("The range.", _FILE),
            416: ("The range begins past the end.", None),
        },
        headers=(RANGE,),
    ),
    Operation("releaseArtifact", "DELETE", _ARTIFACT, artifacts.release, "Delete a file", _DONE),
)
