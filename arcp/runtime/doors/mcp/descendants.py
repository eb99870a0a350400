"""The open questions of a job's descendants, of which its own log says nothing."""

import time
from collections import deque
from collections.abc import Sequence

from arcp.errors import ARCPError
from arcp.runtime.doors.mcp import asking
from arcp.runtime.doors.mcp.asking import Wish
from arcp.runtime.doors.mcp.jobs import Jobs
from arcp.runtime.doors.mcp.story import Story
from arcp.wire import messages as m

_ROWS_IN_A_SEARCH = 32
_BETWEEN_SEARCHES = 0.25
_MOST_ASKING = 8


class Descendants:
    """Each search reads a few of those that live, the newest first and then in turns."""

    def __init__(self, jobs: Jobs, askers: Sequence[str] = ()) -> None:
        """An earlier request has found that `askers` have questions."""
        self._jobs = jobs
        self._asking = {id: Story(id) for id in askers[:_MOST_ASKING]}
        self._known = set(self._asking)
        self._others: deque[str] = deque()
        self._next_search = 0.0

    async def wishes(self, job: m.JobSummary) -> list[Wish]:
        self._add_children(job)
        found = [wish for id in list(self._asking) for wish in await self._read(id)]
        if self._others and time.monotonic() >= self._next_search:
            read = set[str]()
            while self._others and self._others[0] not in read and len(read) < _ROWS_IN_A_SEARCH:
                read.add(id := self._others[0])
                found += await self._read(id)
            self._next_search = time.monotonic() + _BETWEEN_SEARCHES
        return found

    def _add_children(self, job: m.JobSummary) -> None:
        new = [id for id in job.children or () if id not in self._known]
        self._known.update(new)
        self._others.extendleft(new)

    async def _read(self, id: str) -> list[Wish]:
        """It is one that asks, or the first of the others. An error leaves it in its place."""
        story, job, found = self._asking.get(id) or Story(id), None, []
        try:
            job = await self._jobs.describe(id)
            if job.questions and (id in self._asking or len(self._asking) < _MOST_ASKING):
                await story.catch_up(self._jobs, job)
                found = [one for one in asking.wishes(story, job) if one.question_id]
        except ARCPError as error:  # It may have expired, or have yet to be accepted.
            if error.retryable:
                raise
        if self._asking.pop(id, None) is None:
            self._others.popleft()
        if job is not None:
            self._add_children(job)
        if found:
            self._asking[id] = story
        elif job is None or not job.finished_at:
            self._others.append(id)
        return [one._replace(of_descendant=True) for one in found]
