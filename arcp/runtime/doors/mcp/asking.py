"""What a job waits for from this caller, as elicitations, and their replies as its answers."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from mcp import types

from arcp.errors import ARCPError, Cancelled, InvalidRequest
from arcp.runtime.doors.mcp import forms
from arcp.runtime.doors.mcp.forms import Form
from arcp.runtime.doors.mcp.jobs import Jobs, Schema
from arcp.runtime.doors.mcp.story import Story
from arcp.wire import messages as m

_FIRST_WITH_LISTS = "2025-11-25"
_LONGEST_QUOTE = 2000
_FOR_A_PERSON = "A person has to decide this: tell your user, and do not answer it yourself."
_NO = msgspec.Raw(b"false")


class Wish(NamedTuple):
    """A question, or with no `question_id` a message."""

    job_id: str
    question_id: str | None
    position: int
    prompt: str
    schema: Schema | None
    approvers: list[str] | None = None
    is_for_caller: bool = True
    said: str = ""
    of_descendant: bool = False

    @property
    def key(self) -> str:
        """A question that a deploy has reworded gets another, so no old reply answers it."""
        key = f"{self.question_id or 'message'}_{self.position}"
        return f"{self.job_id}.{key}" if self.of_descendant else key


def descendants_in(keys: Iterable[str]) -> list[str]:
    return [key.partition(".")[0] for key in keys if key.startswith("job_")]


class Unanswered(ARCPError):
    """The call ends, and its job waits on. A model reads the message, and may have a shell."""

    code = "INPUT_REQUIRED"
    _situation = ""

    @classmethod
    def of(cls, wish: Wish, why: str) -> "Unanswered":
        id, prompt = wish.job_id, wish.prompt[:_LONGEST_QUOTE]
        need = "waits for a message" if wish.question_id is None else f"asks {prompt!r}"
        situation = f"job {id} {need}, but {why}. {_FOR_A_PERSON}"
        error = cls(
            f"{situation} The job keeps waiting, so do not call the tool again. Your user can look "
            f"it up with `arcp show {id}`, and the result will be in the job's resource",
            details={"job_id": id, "question_id": wish.question_id, "prompt": prompt},
        )
        error._situation = situation
        return error

    def once_cancelled(self) -> Cancelled:
        return Cancelled(
            f"{self._situation} The job is cancelled, since nobody else can reach it under --app; "
            "they could under `arcp serve`"
        )


def wishes(story: Story, job: m.JobSummary) -> list[Wish]:
    """Only the row tells of a wait for a message, and of a question that has timed out."""
    mine = job.answerable or ()
    found = [
        Wish(job.job_id, id, position, it.prompt, it.schema, it.approvers, id in mine, said)
        for id, (position, it, said) in story.questions.items()
        if id in (job.questions or ())
    ]
    if job.waiting_for == "message" and story.turn_at <= (job.log_length or 0):
        prompt = story.said_in_turn or "The job waits for a message."
        found.append(Wish(job.job_id, None, story.turn_at, prompt, job.message_schema))
    return found


class Asking:
    """One request's elicitations."""

    def __init__(self, jobs: Jobs, version: str, client: types.ClientCapabilities | None) -> None:
        self._jobs = jobs
        self._has_lists = version >= _FIRST_WITH_LISTS
        modes = client.elicitation if client else None
        self._has_forms = modes is not None and (modes.form is not None or modes.url is None)

    def request(self, wish: Wish, refusal: str | None) -> types.ElicitRequestFormParams:
        if not self._has_forms:
            raise Unanswered.of(wish, "this client shows no forms (elicitation)")
        if forms.asks_for_a_secret(wish.schema):
            raise Unanswered.of(wish, "MCP allows no secret in a form")
        again = f"\n\nThe last answer was not taken: {refusal:.{_LONGEST_QUOTE}}" if refusal else ""
        schema = Form(wish.schema, has_lists=self._has_lists).schema
        said = wish.said.strip()
        heading = f"{said}\n\n" if said and said != wish.prompt else ""
        message = heading + wish.prompt + again
        return types.ElicitRequestFormParams(message=message, requested_schema=schema)

    async def give(self, wish: Wish, reply: types.ElicitResult) -> str | None:
        """Returns why it must be asked again, if it must."""
        form = Form(wish.schema, has_lists=self._has_lists)
        says_no = reply.action == "decline" and form.is_yes_or_no
        if reply.action != "accept" and not says_no:
            how = "declined" if reply.action == "decline" else "dismissed"
            raise Unanswered.of(wish, f"the user has {how} the form")
        try:
            value = _NO if says_no else form.answer(reply.content or {})
            if wish.question_id is not None:
                await self._jobs.answer(wish.job_id, wish.question_id, value)
            else:  # A reply that comes twice has one id, and so arrives once.
                id = f"mcp_{wish.key}_{hashlib.sha256(value).hexdigest()[:16]}"
                await self._jobs.send(wish.job_id, id, value)
        except ARCPError as error:
            if not (isinstance(error, InvalidRequest) or error.retryable):
                raise
            return None if "status" in error.details else error.message  # It may have closed.
        return None
