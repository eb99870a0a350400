"""A large value as its encoder would write it whole."""

import copy
import heapq
import re
import secrets
from collections import OrderedDict
from collections.abc import Callable
from io import BytesIO
from itertools import islice
from typing import Any

from msgspec import Struct, structs

from arcp.errors import InvalidRequest
from arcp.piecewise import dumps, weighing
from arcp.piecewise.dumps import Part
from arcp.piecewise.heap import Hold, growing_dict
from arcp.piecewise.pacing import Work, steps
from arcp.typed import dumping, problems

# A record is encoded with this text and a number in place of each large field.
_HOLE = secrets.token_hex(16)
_HOLES = re.compile(rb'"%b(\d+)"' % _HOLE.encode())


class Writer:
    """`hold` gets a reference to each part of the value, so that it can be freed in steps."""

    def __init__(self, encode: Callable[[Any], bytes], hold: Hold) -> None:
        self._encode = encode
        self._hold = hold
        self._text = BytesIO()

    def text_of(self, value: Any) -> Work[bytes]:
        yield from steps(self.write(Part(value), 0))
        return self._text.getvalue()

    def write(self, part: Part, depth: int) -> Work[None]:
        value = part.value
        if depth > weighing.DEEPEST or not weighing.is_large(value):
            self.whole(part)
            return
        yield
        if type(value) in (str, bytes):
            yield from self._string(value, part.path)
        elif isinstance(value, list | tuple):
            yield from self._members(part, None, value, depth)
        elif isinstance(value, dict):
            # Another task may add a key meanwhile, which would end an iteration.
            cls: Any = OrderedDict if isinstance(value, OrderedDict) else dict
            keys, values = yield from self.items(list(cls.keys(value)), list(cls.values(value)))
            yield from self._members(part, keys, values, depth)
        else:
            yield from self.other(part, depth)

    def whole(self, part: Part) -> None:
        self._text.write(self._encode_at(part.path, part.dress(part.value)))

    def _encode_at(self, path: str, piece: Any, first: int = 0) -> bytes:
        try:
            return self._encode(piece)
        except InvalidRequest as error:
            if isinstance(error.__cause__, RecursionError):
                raise
            raise InvalidRequest(problems.placed(error.message, path, first)) from error.__cause__

    def items(self, keys: list[Any], values: list[Any]) -> Work[tuple[list[Any], list[Any]]]:
        yield
        return keys, values

    def other(self, part: Part, depth: int) -> Work[None]:
        if isinstance(part.value, set | frozenset):
            return self._members(part, None, list(part.value), depth)
        return self.record(part, depth)

    def record(self, part: Part, depth: int) -> Work[None]:
        fields = weighing.fields(record := part.value)
        large = [name for name, value in fields.items() if weighing.is_large(value)]
        holes = {name: f"{_HOLE}{number}" for number, name in enumerate(large)}
        if hasattr(record, "model_dump"):
            hollow, parts = dumps.split(record, holes)
        elif self.is_whole(record):
            hollow, parts = record, {}
        else:
            hollow, parts = _with(record, holes), {name: Part(fields[name]) for name in large}
        for index, text in enumerate(_HOLES.split(self._encode_at(part.path, hollow))):
            if index % 2:
                name = large[int(text)]
                yield self.write(parts[name]._replace(path=f"{part.path}.{name}"), depth + 1)
            else:
                self._text.write(text)

    def is_whole(self, record: Any) -> bool:
        return dumping.has_own_form(type(record))

    def _string(self, value: str | bytes, path: str) -> Work[None]:
        length = weighing.in_a_step() * weighing.LETTERS_IN_A_VALUE // 3 * 3  # Base64 takes threes.
        self._text.write(b'"')
        for start in range(0, len(value), length):
            try:
                self._text.write(self._encode(value[start : start + length])[1:-1])
            except Exception:
                self._encode_at(path, value)  # Its error has the right place.
                raise
            yield
        self._text.write(b'"')

    def _members(self, part: Part, keys: list[Any] | None, values: Any, depth: int) -> Work[None]:
        write, most, end = self._text.write, weighing.in_a_step(), len(values)
        start, count = 0, 16
        write(b"[" if keys is None else b"{")
        while run := list(values[start : min(start + count, end)]):
            if (weight := weighing.weigh(run, most)) > most and len(run) > 1:
                count = (len(run) + 3) // 4
                yield
                continue
            if start:
                write(b",")
            if weight > most and part.opens(run[0]):
                if keys is not None:
                    write(self._encode_at(part.path, {keys[start]: 0})[1:-2])
                step = f"[{start}]" if keys is None else problems.step_to(keys[start])
                yield self.write(Part(run[0], path=part.path + step), depth + 1)
            else:
                names = None if keys is None else keys[start : start + len(run)]
                piece = run if names is None else dict(zip(names, run, strict=True))
                write(self._encode_at(part.path, part.dress(piece), start)[1:-1])
                self._hold.add(run if names is None else run + names)
            start, count = start + len(run), max(1, len(run) * most * 3 // (4 * weight))
            yield
        write(b"]" if keys is None else b"}")


class SortedWriter(Writer):
    """For an encoder that sorts, and knows no models. `key` gives each key as a text."""

    def __init__(
        self, encode: Callable[[Any], bytes], hold: Hold, key: Callable[[Any], str]
    ) -> None:
        super().__init__(encode, hold)
        self._key = key

    def is_whole(self, record: Any) -> bool:
        return False

    def items(self, keys: list[Any], values: list[Any]) -> Work[tuple[list[Any], list[Any]]]:
        members, runs, count = growing_dict(), [], weighing.in_a_step()
        for start in range(0, len(keys), count):
            names = map(self._key, keys[start : start + count])
            some = dict(zip(names, values[start : start + count], strict=True))
            runs.append(sorted(name for name in some if name not in members))
            members.update(some)
            yield
        keys, values, merged = [], [], heapq.merge(*runs)
        while some_keys := list(islice(merged, count)):
            keys += some_keys
            values += map(members.pop, some_keys)
            yield
        return keys, values

    def other(self, part: Part, depth: int) -> Work[None]:
        if isinstance(part.value, set | frozenset) or hasattr(part.value, "model_dump"):
            self.whole(part)
        else:
            yield from self.record(part, depth)


def _with(record: Any, changes: dict[str, Any]) -> Any:
    """No `__post_init__` runs."""
    if not changes:
        return record
    made = copy.copy(record)
    for name, value in changes.items():
        (structs.force_setattr if isinstance(made, Struct) else object.__setattr__)(
            made, name, value
        )
    return made
