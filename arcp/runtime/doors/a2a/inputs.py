"""A message's content as the JSON of an input, an answer or a message to a job."""

import binascii
import io
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import msgspec
from a2a.types import ContentTypeNotSupportedError
from msgspec import Raw

from arcp.errors import ARCPError, InvalidRequest
from arcp.piecewise import pacing
from arcp.piecewise.pacing import Work
from arcp.runtime.doors.a2a.bodies import Content, File, Wrapped
from arcp.runtime.doors.a2a.refusals import invalid
from arcp.runtime.doors.desk import Desk
from arcp.transport.share import work_of
from arcp.values import ArtifactRef, artifact_id
from arcp.wire import messages as m

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}

_YES, _NO = ("true", "yes", "y", "on", "1"), ("false", "no", "n", "off", "0")
_LONGEST_SHOWN = 2000
_LONGEST_WORD = 1024
_SCANNED_AT_ONCE = 16 * 1024
_DECODED_AT_ONCE = 256 * 1024
_POINT_ZERO = re.compile(rb"\.0(?=[\s,\]}]|\Z)")
_BLANK = re.compile(rb'"(?: |\\[nrt]){0,1024}"')
_URL_SAFE = str.maketrans("-_", "+/")


def kinds_of(root: Schema | None) -> set[str]:
    """The JSON types that it takes."""
    kinds = [one.get("type", "any") for one in _options(root, root)]
    return {kind for one in kinds for kind in (one if isinstance(one, list) else [one])}


def takes_files(root: Schema | None) -> bool:
    return _is_file(root, root) or _is_list_of_files(root, root) or bool(_file_field(root))


def is_blank(content: Content) -> bool:
    return not (content.data or content.files or content.has_url or _has_text(content))


def _has_text(content: Content) -> bool:
    return not all(_BLANK.fullmatch(memoryview(text)) for text in content.texts)


def _options(schema: Any, root: Schema | None) -> list[Schema]:
    def resolved(one: Any) -> Schema:
        if not isinstance(one, dict):
            return {}
        name = str(one.get("$ref", "")).rpartition("/")[2]
        found: Schema = (root or {}).get("$defs", {}).get(name, one)
        return found

    whole = resolved(schema)
    return [resolved(one) for one in whole.get("anyOf") or whole.get("oneOf") or [whole]]


def _choices(root: Schema | None) -> list[str]:
    """If it takes only some texts, and perhaps null."""
    options = [one for one in _options(root, root) if one.get("type") != "null"]
    choices = [choice for one in options for choice in one.get("enum", [None])]
    return choices if all(isinstance(one, str) for one in choices) else []


def _is_file(schema: Any, root: Schema | None) -> bool:
    return any(one.get("title") == ArtifactRef.__name__ for one in _options(schema, root))


def _is_list_of_files(schema: Any, root: Schema | None) -> bool:
    return any(_is_file(one.get("items"), root) for one in _options(schema, root))


def _file_field(root: Schema | None) -> tuple[str, Schema] | None:
    """An object's field for files, if it has only one."""
    fields = [pair for one in _options(root, root) for pair in one.get("properties", {}).items()]
    found = [(k, it) for k, it in fields if _is_file(it, root) or _is_list_of_files(it, root)]
    return found[0] if len(found) == 1 else None


class Reading:
    """Of one message. `what` names its taker, as in "the agent"."""

    def __init__(self, desk: Desk, schema: Schema | None, what: str) -> None:
        self.uploads: list[ArtifactRef] = []
        self._desk = desk
        self._schema = schema
        self._what = what

    def check(self, content: Content) -> None:
        """Refuse what no schema takes."""
        if content.has_url:
            raise invalid(
                ContentTypeNotSupportedError, "no URL is fetched; send the file's bytes in the part"
            )
        if len(content.data) > 1 or ((content.data or content.files) and _has_text(content)):
            raise self._misfit("send text parts, one data part or files, and not a mixture")

    async def value_of(self, content: Content) -> Raw:
        self.check(content)
        if content.files:
            return Raw(await self._with_files(content))
        if content.data:
            return Raw(await self._of_data(self._unwrapped(content.data[0])))
        quoted = (memoryview(text)[1:-1] for text in content.texts)
        return Raw(self._of_text(b'"%b"' % b"\\n".join(quoted)))

    async def discard(self) -> None:
        """Nothing will refer to the files."""
        for ref in self.uploads:
            with suppress(ARCPError):  # It would expire anyway.
                await self._desk.service.transfers.release(self._desk.caller, artifact_id(ref))

    def _misfit(self, problem: str) -> InvalidRequest:
        shown = msgspec.json.encode(self._schema or {}).decode()[:_LONGEST_SHOWN]
        return InvalidRequest(f"{problem}; {self._what} takes {shown}")

    def _unwrapped(self, data: Raw) -> Raw:
        """Version 0.3 has only objects as data, so `{"value": 1}` is 1 where no object fits."""
        if self._schema is not TEXT and (
            _choices(self._schema) or not kinds_of(self._schema) & {"object", "any"}
        ):
            with suppress(msgspec.ValidationError):
                return msgspec.json.decode(data, type=Wrapped).value
        return data

    async def _of_data(self, data: Raw) -> bytes:
        if len(data) <= pacing.TRIFLE and b".0" not in bytes(data):
            return bytes(data)
        return await pacing.run(_with_integers(bytes(data)), self._desk.caller.principal.name)

    def _of_text(self, quoted: bytes) -> bytes:
        """Text stays text where text is asked for, so that a name can be `42` or `null`."""
        kinds, choices = kinds_of(self._schema) - {"null"}, _choices(self._schema)
        if kinds == {"string"} and not choices:
            return quoted
        text = _unquoted(quoted, "the text")
        word = text.strip() if len(text) <= _LONGEST_WORD else None
        options = _options(self._schema, self._schema)
        if word is not None and any(word in one.get("enum", ()) for one in options):
            return msgspec.json.encode(word)
        if choices and text not in choices and word != "null":
            raise self._misfit(f"{text[:80]!r} is not among the choices")
        if kinds == {"boolean"} and word is not None and word.lower() in _YES + _NO:
            return msgspec.json.encode(word.lower() in _YES)
        try:
            return bytes(msgspec.json.decode(text, type=Raw))
        except (msgspec.DecodeError, RecursionError) as error:
            if kinds & {"string", "any"}:
                return quoted
            if kinds == {"boolean"}:
                raise InvalidRequest(f"{self._what} takes yes or no, not {text[:80]!r}") from None
            raise self._misfit(f"the text is not JSON ({error})") from None

    async def _with_files(self, content: Content) -> bytes:
        root = self._schema
        name, schema = _file_field(root) or (None, root)
        if not takes_files(root):
            raise invalid(ContentTypeNotSupportedError, self._misfit("it takes no file").message)
        is_list = _is_list_of_files(schema, root)
        rest = await self._of_data(content.data[0]) if content.data else b"{}"
        if len(content.files) > 1 and not is_list:
            raise self._misfit("send only one file")
        if (content.data and name is None) or not rest.startswith(b"{"):
            raise self._misfit("the data part does not go with a file")
        for file in content.files:
            if len(file.media_type or "") > _LONGEST_WORD or "\0" in (file.media_type or ""):
                raise InvalidRequest("a file's mediaType is a short text like text/plain")
            terms = m.PutArtifact(b"", content_type=file.media_type, name=file.name or None)
            transfers = self._desk.service.transfers
            self.uploads.append(
                await transfers.put_all(self._desk.caller, self._bytes(file), terms)
            )
        refs = self.uploads if is_list else self.uploads[0]
        if name is None:
            return msgspec.json.encode(refs)
        members = rest.rstrip()[1:-1].strip()
        return b"{%b%b%b" % (
            members,
            b"," if members else b"",
            msgspec.json.encode({name: refs})[1:],
        )

    async def _bytes(self, file: File) -> AsyncIterator[bytes]:
        text = _unquoted(file.base64, "a file")
        for start in range(0, len(text), _DECODED_AT_ONCE):
            piece = text[start : start + _DECODED_AT_ONCE].translate(_URL_SAFE)
            await self._desk.share.take(work_of(len(piece)))
            try:
                yield binascii.a2b_base64(piece + "=" * (-len(piece) % 4), strict_mode=True)
            except ValueError as error:
                raise InvalidRequest(f"a file's bytes are not base64: {error}") from None


def _unquoted(quoted: bytes | Raw, what: str) -> str:
    try:
        return msgspec.json.decode(quoted, type=str)
    except (msgspec.DecodeError, ValueError) as error:
        raise InvalidRequest(f"{what} is not valid Unicode: {error}") from None


def _with_integers(data: bytes) -> Work[bytes]:
    """With 3 for each 3.0, which is how protobuf's clients write an integer."""
    mended, start, quotes = io.BytesIO(), 0, 0
    while start < len(data):
        window, kept, counted = data[start : start + _SCANNED_AT_ONCE], 0, 0
        plain = window.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        if start + len(window) < len(data):  # What the edge may have cut goes to the next window.
            plain = plain[: -2 if plain.endswith(b".0") else -1 if plain[-1] in b".\\" else None]
        for found in _POINT_ZERO.finditer(plain):
            quotes += plain.count(b'"', counted, found.start())
            counted = found.end()
            if quotes % 2 == 0:
                mended.write(window[kept : found.start()])
                kept = counted
        quotes += plain.count(b'"', counted)
        mended.write(window[kept : len(plain)])
        start += len(plain)
        yield
    return mended.getvalue()
