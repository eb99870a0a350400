"""A large text with its keys sorted and no spacing, as msgspec would encode its whole value."""

import heapq
from collections.abc import Iterator
from typing import Any

import msgspec

from arcp.piecewise import pacing
from arcp.piecewise.outline import Large, Outline
from arcp.piecewise.pacing import Work
from arcp.piecewise.reader import decode_at

# This is a key, its part's number counted downwards, and its value unless that is large.
_Member = tuple[str, int, bytes]

_BLOCK = 32  # The merge has this many members of each part unpacked at once.
_MEMBER_COST = 32  # Merging a member takes as long as decoding this many bytes.

encode = msgspec.json.Encoder(order="sorted").encode
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[_Member]).decode


def write(outline: Outline, node: Large, path: str = "") -> Work[list[bytes]]:
    """It raises what decoding would, and never holds more than one part decoded."""
    return (_array if node.is_array else _object)(outline, node, path)


def _array(outline: Outline, node: Large, path: str) -> Work[list[bytes]]:
    written, count = [b"["], 0
    for part in outline.parts(node):
        if count:
            written.append(b",")
        if isinstance(part, Large):
            written += yield write(outline, part, f"{path}[{count}]")
            count += 1
        else:
            items = decode_at(path, part, Any, count)
            written.append(encode(items)[1:-1])
            count += len(items)
            del items
        yield
    return [*written, b"]"]


def _object(outline: Outline, node: Large, path: str) -> Work[list[bytes]]:
    parts: list[Iterator[_Member]] = []
    large: dict[int, list[bytes]] = {}
    for part in outline.parts(node):
        rank = -len(parts)  # Of equal keys the last counts, and so must sort first.
        if isinstance(part, Large):
            parts.append(iter([(part.key, rank, b"")]))
            large[rank] = yield write(outline, part, f"{path}[...]")
        else:
            parts.append(_sorted(decode_at(path, part, Any), rank))
        yield
    written, text, cost, previous = list[bytes](), bytearray(b"{"), 0, None
    for key, rank, value in heapq.merge(*parts):
        if key != previous:
            text += b"%b%b:%b" % (b"" if previous is None else b",", encode(key), value)
            previous = key
            if not value:
                written += [bytes(text), *large[rank]]
                text.clear()
        cost += _MEMBER_COST
        if cost + len(text) > pacing.STEP:
            written.append(bytes(text))
            text, cost = bytearray(), 0
            yield
    return [*written, bytes(text), b"}"]


def _sorted(members: dict[str, Any], rank: int) -> Iterator[_Member]:
    """They wait packed, since millions of small objects take many times the text's size."""
    rows = [(key, rank, encode(members[key])) for key in sorted(members)]
    blocks = [_pack(rows[start : start + _BLOCK]) for start in range(0, len(rows), _BLOCK)]
    return (member for block in blocks for member in _unpack(block))
