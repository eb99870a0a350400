"""A session's submits (§7.1). The session follows each job from the commit that accepts it."""

import asyncio

from arcp import traces
from arcp.errors import ARCPError
from arcp.runtime.rules import views
from arcp.runtime.service.following import starting_cursor
from arcp.runtime.service.submission import Submission, Submitter
from arcp.runtime.service.submitting import Entrance
from arcp.runtime.sessions.compat.repeats import Repeats
from arcp.runtime.sessions.follow import Follow
from arcp.runtime.sessions.session import Session
from arcp.store.rows import JobRow
from arcp.transport.link import RESTART
from arcp.values import Credential
from arcp.wire import features
from arcp.wire import messages as m
from arcp.wire.codec import Route


class Submits:
    """It counts those that have no answer yet."""

    def __init__(self, session: Session, intake: Entrance) -> None:
        self.unanswered = 0
        self.repeats = None if session.peer.codec.profile.takes_repeats else Repeats(session.id)
        self._session = session
        self._intake = intake

    def add(self, frame: m.Frame, request: m.Submit) -> None:
        session = self._session
        self.unanswered += 1
        session.peer.request_begun(frame)
        answer = _Answer(self, session, frame)
        submission = Submission(session.caller, request, frame.trace_id, answer)
        # A repeat's handle would take the rest of a replay as all of its job's frames.
        may_mix = submission.key is not None and session.delivery.replaying
        if may_mix and features.POSITIONS not in session.caller.features:
            submission.after = session.delivery.replayed
        self._intake.add(submission)

    def answered(self, frame: m.Frame) -> None:
        self.unanswered -= 1
        self._session.peer.request_ended(frame)

    async def entered(self) -> None:
        """Wait until the answers so far are at least in the journal."""
        await self._intake.entered()


class _Answer(Submitter):
    """Turns what the service says of one submit into a follow and a frame."""

    __slots__ = ("_frame", "_paused", "_session", "_submits")

    def __init__(self, submits: Submits, session: Session, frame: m.Frame) -> None:
        self._submits = submits
        self._session = session
        self._frame = frame
        self._paused: Follow | None = None

    def entered(self, job: JobRow, *, repeat: bool) -> None:
        route = Route(job.id, self._frame.id, submitted=True)
        if repeat:
            if self._submits.repeats is not None:
                self._submits.repeats.require_first(job)
            self._session.delivery.follow(route, self._cursor_for_repeat(job), job.log_length)
        else:
            self._session.delivery.follow(route, 0, 0, first=True)
        if self._session.peer.codec.profile.end_delay:
            self._paused = self._session.delivery.pause(job.id)

    def _proceed_soon(self) -> None:
        session, loop = self._session, asyncio.get_running_loop()
        delay = session.peer.codec.profile.end_delay
        loop.call_later(delay, session.delivery.proceed, self._paused)

    def _cursor_for_repeat(self, job: JobRow) -> int:
        if features.POSITIONS in self._session.caller.features:
            return 0  # Such a client drops the records that it has had.
        if (follow := self._session.delivery.follows.get(job.id)) is not None:
            # Where a handle gets only what follows its acceptance, it needs the chunks again.
            starts_empty = self._session.peer.calls or self._submits.repeats
            return 0 if starts_empty and job.state.streamed else follow.cursor
        # v1.0 §7.2 gives the live events, or the end. A streamed result is of no use in part.
        return 0 if job.state.streamed else starting_cursor(job, job.log_length)

    def withdrawn(self, job: JobRow) -> None:
        self._session.delivery.unfollow(job.id)
        self._paused = None

    def in_doubt(self) -> None:
        # Any other client may match replies by their order, which a late one would break.
        if features.DURABLE_KEYS not in self._session.caller.features:
            self._session.peer.close(RESTART, "the store failed during a submit")

    def may_answer_late(self) -> bool:
        in_order = self._session.peer.codec.profile.errors_answer_submits
        return not in_order or self._submits.unanswered == 1

    def accepted(self, job: JobRow, credentials: list[Credential]) -> None:
        frame, session = self._frame, self._session
        self._submits.answered(frame)
        accepted = views.accepted(job, session.caller.features, credentials, frame.id)
        # Some clients match an acceptance to their submit by the envelope's trace.
        session.peer.send(accepted, job.id, traces.echo(frame.trace_id) or job.spec.trace_id)
        if self._submits.repeats is not None:
            self._submits.repeats.note_accepted(job)
        if self._paused is not None:
            session.peer.flush()
            self._proceed_soon()

    def refused(self, error: ARCPError) -> None:
        self._submits.answered(self._frame)
        self._session.peer.refuse(self._frame, error)
        if self._paused is not None:
            self._proceed_soon()
