"""`ctx.say`: keeping a job's readers in step with its transcript."""

import asyncio

import msgspec

from arcp.errors import InvalidRequest
from arcp.runtime.calls.past import Past
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules.transcript import Transcript
from arcp.wire import records

_KIND = records.TEXT_KIND.encode()
_PIECE = 128 * 1024  # These are characters, each of up to 6 bytes in JSON.
# A correction sends all later text again, so those of one replay are gathered for this long.
_GATHER = 0.05

_encode = msgspec.json.Encoder().encode


class Speech:
    def __init__(self, job: Job, past: Past) -> None:
        self._job = job
        finished = past.recording.finished_scopes() if past.said else set()
        self._transcript = Transcript(past.said, finished)
        self.passed = self._transcript.passed
        self._timer: asyncio.TimerHandle | None = None
        past.said = []
        job.on_stop(self._cancel_timer)

    def say(self, scope: str, text: str) -> int:
        """Returns its size in bytes."""
        try:
            data = text.encode()
        except UnicodeEncodeError as error:
            raise InvalidRequest(f"the text is not valid Unicode: {error.reason}") from None
        if self._job.credentials is not None:  # The transcript must count what readers get.
            text = self._job.redact(data).decode()
        if new := self._transcript.say(scope, text):
            self._send(scope, new)
        elif self._transcript.needs_correcting and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_GATHER, self.correct)
        return len(data)

    def end(self, scope: str) -> None:
        self._transcript.end(scope)
        self.correct()

    def end_all(self) -> None:
        self._transcript.end_all()
        self.correct()

    def take_back(self, step: str) -> None:
        self._transcript.take_back(step)
        self.correct()

    def correct(self) -> None:
        """The rewind and what follows it commit together, so no crash can lose standing text."""
        self._cancel_timer()
        if self._transcript.needs_correcting:
            keep, pieces = self._transcript.correction()
            if keep is not None:
                message = f"only the first {keep} characters of the text still stand"
                self._job.report(records.REWOUND, message, records.REWIND, keep=keep)
            for scope, text in pieces:
                self._send(scope, text)

    def _send(self, scope: str, text: str) -> None:
        job = self._job
        if not job.row.state.said:
            job.note(said=True)
        for start in range(0, len(text), _PIECE):
            piece = text[start : start + _PIECE]
            job.emit(
                records.TEXT,
                _KIND,
                _encode({"text": piece, "in": scope} if scope else {"text": piece}),
            )

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
