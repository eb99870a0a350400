"""A large text as msgspec would decode it whole: the same value, or the same first error."""

from typing import Any, Union

import msgspec
from msgspec import UNSET, Raw, ValidationError

from arcp.piecewise import shapes
from arcp.piecewise.heap import Hold, growing_dict
from arcp.piecewise.outline import Large, Outline
from arcp.piecewise.pacing import Work
from arcp.piecewise.shapes import Collection, Record
from arcp.typed import reading
from arcp.typed.problems import misfit


def decode_at(path: str, data: bytes | memoryview, kind: Any, first: int = 0) -> Any:
    """Decode what stands at `path` in the whole text, where its first item has that index."""
    try:
        return reading.part_decoder(kind)(data)
    except ValidationError as error:
        raise misfit(error, path, first) from None


class Reader:
    """Without `keep`, a value is only checked, and is built only where a user's hook needs it."""

    def __init__(self, outline: Outline, hold: Hold) -> None:
        self._outline = outline
        self._hold = hold

    def read(self, node: Large, kind: Any, path: str, keep: bool) -> Work[Any]:
        found = shapes.of(kind, node.is_array)
        if not found:
            return decode_at(path, self._outline.text(node), kind)
        shape = found[0] if len(found) == 1 else (yield from self._by_tag(node, found, path))
        if isinstance(shape, Record):
            return (yield from self._record(node, shape, path, keep or shape.has_hook))
        # The length of a set or a dict does not count what is repeated.
        bounded = shape.shortest > 0 or shape.longest is not None
        keep = keep or (bounded and shape.makes not in (list, tuple))
        value, length = yield from (self._array if node.is_array else self._object)(
            node, shape, path, keep
        )
        name = "array" if node.is_array else "object"
        if length < shape.shortest:
            raise misfit(f"Expected `{name}` of length >= {shape.shortest}", path)
        if shape.longest is not None and length > shape.longest:
            raise misfit(f"Expected `{name}` of length <= {shape.longest}", path)
        return value if type(value) is shape.makes else shape.makes(value)

    def _array(
        self, node: Large, shape: Collection, path: str, keep: bool
    ) -> Work[tuple[Any, int]]:
        is_set = shape.makes in (set, frozenset)
        items: Any = set() if is_set else []
        count, kind = 0, list[shape.item]  # type: ignore[name-defined]
        for part in self._outline.parts(node):
            if isinstance(part, Large):
                piece = [(yield self.read(part, shape.item, f"{path}[{count}]", keep))]
            else:
                piece = decode_at(path, part, kind, count)
            count += len(piece)
            if keep:
                (items.update if is_set else items.extend)(piece)
                self._hold.add(piece)
            yield
        return items, len(items) if keep else count

    def _object(
        self, node: Large, shape: Collection, path: str, keep: bool
    ) -> Work[tuple[Any, int]]:
        members, kind = growing_dict(), dict[shape.key, shape.item]  # type: ignore[name-defined]
        for part in self._outline.parts(node):
            if isinstance(part, Large):
                [key] = decode_at(path, part.alone(), dict[shape.key, None])  # type: ignore[name-defined]
                piece = {key: (yield self.read(part, shape.item, f"{path}[...]", keep))}
            else:
                piece = decode_at(path, part, kind)
            if keep:
                members.update(piece)
                self._hold.add(piece)
            yield
        return members, len(members)

    def _record(self, node: Large, shape: Record, path: str, keep: bool) -> Work[Any]:
        values: dict[str, Any] = {}
        for part in self._outline.parts(node):
            if not isinstance(part, Large):
                found = msgspec.structs.astuple(decode_at(path, part, shape.partial))
                for (name, _), value in zip(shape.fields.values(), found, strict=True):
                    if value is not UNSET:
                        values[name] = value
            elif (key := part.key) in shape.fields:
                name, kind = shape.fields[key]
                values[name] = yield self.read(part, kind, f"{path}.{key}", keep)
            else:
                decode_at(path, part.alone(b"[]" if part.is_array else b"{}"), shape.partial)
                yield self._skip(part)
            yield
        for key in shape.required:
            if shape.fields[key][0] not in values:
                raise misfit(f"Object missing required field `{key}`", path)
        try:
            return shape.build(values)
        except (TypeError, ValueError) as error:
            raise misfit(str(error), path) from error

    def _skip(self, node: Large) -> Work[None]:
        for part in self._outline.parts(node):
            if isinstance(part, Large):
                decode_at("", b"null" if node.is_array else part.alone(), Raw)
                yield self._skip(part)
            else:
                decode_at("", part, Raw)
            yield

    def _by_tag(self, node: Large, records: list[Any], path: str) -> Work[Record]:
        by_partial = {record.partial: record for record in records}
        field, tagged = records[0].cls.__struct_config__.tag_field, b"{}"
        for part in self._outline.parts(node):
            text = (
                part.alone(b"[]" if part.is_array else b"{}") if isinstance(part, Large) else part
            )
            if (tag := decode_at(path, text, dict[str, Raw]).get(field)) is not None:
                tagged = msgspec.json.encode({field: tag})
                break
            yield
        chosen: Record = by_partial[type(decode_at(path, tagged, Union[*by_partial]))]
        return chosen
