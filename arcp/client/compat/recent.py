"""A bounded memory of job ids."""

from collections import OrderedDict

_LIMIT = 4096


class RecentIds:
    """It keeps their hashes, since an id may be of any length."""

    def __init__(self) -> None:
        self._hashes: OrderedDict[int, None] = OrderedDict()

    def __contains__(self, id: str | None) -> bool:
        return hash(id) in self._hashes

    def add(self, id: str) -> None:
        self._hashes[hash(id)] = None
        self._hashes.move_to_end(hash(id))
        if len(self._hashes) > _LIMIT:
            self._hashes.popitem(last=False)

    def discard(self, id: str) -> None:
        self._hashes.pop(hash(id), None)
