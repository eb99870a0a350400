"""The calls of hooks that are owed. Each commits with what it tells of."""

from arcp.runtime.core.basics import Basics
from arcp.runtime.core.hints import Hints
from arcp.runtime.core.hooks import Hooks
from arcp.store.rows import JobRow


class Outbox:
    def __init__(self, basics: Basics, hooks: Hooks, hints: Hints) -> None:
        self._hooks = hooks

    def question_asked(self, job: JobRow, question: bytes) -> None:
        """`question` is the body of its event. The row has it among the open ones already."""

    def job_ended(self, job: JobRow) -> None:
        pass
