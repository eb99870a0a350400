"""Going on with a streamed result, which cannot be recalled."""

from collections import deque
from zlib import crc32

Span = tuple[
    int, int
]  # These are offsets in the result: the first byte, and the one past the last.


class Streamed:
    """What earlier attempts streamed. An attempt must write again all that no finished step did."""

    def __init__(self, result_id: str, is_text: bool, by_finished_steps: list[Span]) -> None:
        self.result_id = result_id
        self.is_text = is_text
        self.chunks = 0
        self.size = 0
        self.closed = False
        self.has_standing = bool(by_finished_steps)
        self.owed: deque[Span] = deque()
        self._standing = deque(by_finished_steps)
        self._stored_sum = self._repeated_sum = 0

    def add_stored(self, data: bytes, *, more: bool) -> None:
        """Give it each stored chunk in turn, before the attempt begins."""
        first, standing = self.size, self._standing
        self.chunks, self.size, self.closed = self.chunks + 1, first + len(data), not more
        at = first
        while at < self.size:
            while standing and standing[0][1] <= at:
                standing.popleft()
            if standing and standing[0][0] <= at:
                at = standing[0][1]
                continue
            end = min(standing[0][0], self.size) if standing else self.size
            self._stored_sum = crc32(data[at - first : end - first], self._stored_sum)
            extend(self.owed, (at, end))
            at = end

    def pass_over(self, data: bytes | memoryview) -> list[Span]:
        """The places that the first bytes of `data` have in the result already."""
        spans, taken = [], 0
        while self.owed and taken < len(data):
            start, end = self.owed.popleft()
            count = min(end - start, len(data) - taken)
            if start + count < end:
                self.owed.appendleft((start + count, end))
            spans.append((start, start + count))
            taken += count
        self._repeated_sum = crc32(data[:taken], self._repeated_sum)
        return spans

    @property
    def matches(self) -> bool:
        return not self.owed and self._repeated_sum == self._stored_sum


def extend(spans: deque[Span] | list[Span], span: Span) -> None:
    if spans and spans[-1][1] == span[0]:
        spans[-1] = (spans[-1][0], span[1])
    else:
        spans.append(span)
