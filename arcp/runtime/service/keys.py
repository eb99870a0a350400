"""The idempotency keys of the submits that are under way on this node (§7.2)."""

import asyncio
from collections import OrderedDict

from arcp.futures import resolve
from arcp.runtime.service.submission import Key, Submission

_GENERATED = "key_"  # Our client begins the keys that it makes like this.
_RECENT_KEPT = 20_000


class Keys:
    """A key is locked from its lookup until its job is in the store, across all callers."""

    def __init__(self) -> None:
        self._locked: set[Key] = set()
        self._waiters: list[asyncio.Future[None]] = []
        self._recent: OrderedDict[Key, None] = OrderedDict()

    def needs_lookup(self, submission: Submission) -> bool:
        """A fresh key needs none, unless a copy of its submit came first. This notes the key."""
        key = submission.key
        if key is None:
            return False
        seen = key in self._recent
        if submission.key_is_fresh or key[1].startswith(_GENERATED):
            self._recent[key] = None
            if len(self._recent) > _RECENT_KEPT:
                self._recent.popitem(last=False)
        return seen or not submission.key_is_fresh

    def lock(self, key: Key | None) -> bool:
        """False if another submit has the key."""
        if key in self._locked:
            return False
        if key is not None:
            self._locked.add(key)
        return True

    def unlock(self, key: Key | None) -> None:
        if key is not None:
            self._locked.remove(key)
        while self._waiters:
            resolve(self._waiters.pop())

    def next_unlock(self) -> asyncio.Future[None]:
        self._waiters.append(asyncio.get_running_loop().create_future())
        return self._waiters[-1]
