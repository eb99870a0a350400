"""Keeping a value of millions of objects from stopping the loop while it lives and as it goes.

- A full collection visits every list and dict of the process in one go. So while such values are
  held, each new piece is put out of the collector's sight with `gc.freeze`. That takes along all
  else that is alive, which is still freed by its count of references. Only a cycle among those
  objects waits for `gc.unfreeze`, which comes when the values have gone, or after ten minutes.
- Dropping the last reference frees everything in one go. So a `Hold` has a second reference to
  each piece, and lets go of one at a time. The value itself is never changed.
"""

import asyncio
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic, thread_time
from typing import Any

from arcp.piecewise import pacing
from arcp.piecewise.pacing import Work

_HEAVY = 250_000  # A collection of this many objects takes about 15 ms.
_LIGHT = _HEAVY // 100
_LONGEST_FREEZE = 600.0
_FIRST_LOOK, _SLOWEST_LOOK = 0.005, 0.5
_LONG_COLLECTION = 0.015
_LONG_YOUNG_COLLECTION = 0.002
_CHANGES_UNSEEN = 1024


class _Collector:
    """There is one for the process, which may have several loops."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._weight = 0
        self._frozen_at: float | None = None

    def weigh(self, change: int) -> None:
        with self._lock:
            self._weight += change
            if self._frozen_at is None:
                return
            if self._weight < _HEAVY or monotonic() - self._frozen_at > _LONGEST_FREEZE:
                self._frozen_at = None
                gc.unfreeze()

    def hide(self) -> None:
        if self._weight < _HEAVY or not gc.isenabled():
            return
        gc.collect(1)  # What is garbage already must not be kept.
        self.freeze()

    def freeze(self) -> None:
        with self._lock:
            if self._weight >= _HEAVY:
                self._frozen_at = self._frozen_at or monotonic()
                gc.freeze()

    def sweep(self) -> None:
        """Free the cycles made since the last freeze, such as a traceback that holds the value."""
        if self._frozen_at is not None:
            gc.collect()


_collector = _Collector()


class Hold:
    """The pieces of one decoded value. Call `release` once the value's users have dropped it."""

    def __init__(self) -> None:
        self._pieces: list[Any] = []
        self._weight = 0

    def expect(self, weight: int) -> None:
        self._weight += weight
        _collector.weigh(weight)

    def add(self, piece: Any) -> None:
        self._pieces.append([*piece, *piece.values()] if type(piece) is dict else piece)
        if self._weight > _LIGHT:
            _collector.hide()

    def release(self) -> None:
        if self._pieces:
            with suppress(RuntimeError):  # With no loop left, there is nobody to hold up.
                pacing.run(self.let_go(), Hold)

    def release_after(self, value: Any, has_ended: Callable[[], bool]) -> None:
        """Release it once nothing else refers to `value`, or its user `has_ended`."""
        if self._pieces:
            self._look_later([value], has_ended, _FIRST_LOOK)

    def _look_later(self, box: list[Any], has_ended: Callable[[], bool], delay: float) -> None:
        asyncio.get_running_loop().call_later(delay, self._look, box, has_ended, delay)

    def _look(self, box: list[Any], has_ended: Callable[[], bool], delay: float) -> None:
        unused = [object()]
        if sys.getrefcount(box[0]) > sys.getrefcount(unused[0]) and not has_ended():
            self._look_later(box, has_ended, min(2 * delay, _SLOWEST_LOOK))
        else:
            box.clear()
            self.release()

    def let_go(self) -> Work[None]:
        if self._weight >= _HEAVY:
            _collector.sweep()
        while self._pieces:
            yield
            self._pieces.pop()
        self.expect(-self._weight)

    def __del__(self) -> None:
        self._pieces.clear()
        if self._weight:
            self.expect(-self._weight)


class Crowd:
    """Thousands of live jobs. Until `leave`, what outlasts a long full collection is frozen."""

    def __init__(self) -> None:
        self._began = 0.0
        self._changes = 0
        _collector.weigh(_HEAVY)
        gc.callbacks.append(self._collecting)

    def _collecting(self, phase: str, info: dict[str, int]) -> None:
        if info["generation"] < 2:
            return
        if phase == "start":
            _collector.weigh(0)  # This ends a freeze that has lasted too long.
            self._began = thread_time()
        elif thread_time() - self._began > _LONG_COLLECTION:
            _collector.freeze()

    def changed(self) -> None:
        """Python collects as objects grow in number, so young ones that replace old pile up."""
        self._changes += 1
        if self._changes % _CHANGES_UNSEEN == 0 and gc.isenabled():
            began = thread_time()
            gc.collect(1)
            if thread_time() - began > _LONG_YOUNG_COLLECTION:
                _collector.freeze()

    def grown(self) -> None:
        """Its new members will stay, so they are frozen before a full collection sees them."""
        _collector.hide()

    def leave(self) -> None:
        gc.callbacks.remove(self._collecting)
        _collector.weigh(-_HEAVY)


def growing_dict() -> dict[Any, Any]:
    """An empty dict that grows several times as fast, once it has millions of keys.

    One that has only ever had text keys stores no hashes, and visits each key whenever it grows.
    """
    made: dict[Any, Any] = {None: None}
    del made[None]
    return made


@contextmanager
def with_a_large_library() -> Iterator[None]:
    """Its classes and models alone make a full collection take a tenth of a second."""
    crowd = Crowd()
    _collector.freeze()
    try:
        yield
    finally:
        crowd.leave()
