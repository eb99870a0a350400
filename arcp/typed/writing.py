"""A value as JSON: as others are shown it, or whole for the code that is to read it back."""

import copy
import gc
import marshal
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, structs

from arcp.errors import InvalidRequest
from arcp.typed import contents, dumping, kinds, problems, records, routes, scalars
from arcp.typed.dumping import Excerpt

Encode = Callable[[Any, str], bytes]

CLASS_KEY = "$class"  # It names the member of a union that its fields alone would not tell.

_BUILTINS = contents.SCALARS | {dict, list, tuple}
_NO_FORM = (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError)
_BRACE = ord("{")
_DEEPEST_PATH = 64
_REMEDIES = {
    "tolist": "call its .tolist()",
    "to_dict": "call its .to_dict()",
    "__await__": "await it",
    "__next__": "make a list of it",
    "__fields_set__": "a model needs pydantic 2",
}


class _Encoder:
    """With `whole` it shows secrets. The `declared` classes also keep their hidden fields."""

    def __init__(
        self,
        whole: bool,
        declared: frozenset[type] = frozenset(),
        twins: frozenset[type] = frozenset(),
    ) -> None:
        self._whole = whole
        self._declared = declared
        self._twins = twins
        self._restorer = dumping.Restorer(declared, self._as_builtins)
        self._encode = msgspec.json.Encoder(enc_hook=self._hook).encode

    def encode(self, value: Any, what: str | None) -> bytes:
        """Raises `InvalidRequest` naming `what` and the part that has no faithful JSON form.

        With no `what` it raises the error as it came.
        """
        try:
            try:
                encoded = self._encode(value)
            except TypeError:  # A pydantic dataclass may know how to write what msgspec cannot.
                encoded = self._encode(self._rewritten(value))
            else:
                is_flat = type(value) in _BUILTINS and encoded.rfind(_BRACE) < 1
                if not is_flat and self._holds_misread(value):
                    encoded = self._encode(self._rewritten(value))
            find = encoded.find  # three times as fast as `in`, on short values
            if find(b"null") >= 0 or find(b'NaN"') >= 0 or find(b'Infinity"') >= 0:
                contents.require_finite(value)
        except _NO_FORM as error:
            if what is None:
                raise
            problem = self._culprit(value, error)
            raise InvalidRequest(f"{what} cannot be encoded as JSON: {problem}") from error
        # Only a `msgspec.Raw` can bring a line break, which would split a frame or a stored record.
        return encoded.replace(b"\n", b" ")

    def _text(self, value: Any) -> bytes:
        return self.encode(value, None)

    def _as_builtins(self, value: Any) -> Any:
        return msgspec.json.decode(self.encode(value, "it"))

    def _hook(self, value: Any) -> Any:
        if isinstance(value, Excerpt):
            return value.dumped_by(self._dump)
        if hasattr(value, "model_dump"):
            return self._dump(value)
        if contents.is_secret(value):
            secret = value.get_secret_value() if self._whole else str(value)
            return secret.decode() if isinstance(secret, bytes) else secret
        if (builtin := scalars.builtin_of(type(value))) is not None:
            contents.require_finite(scalar := builtin(value))
            return scalar
        if kinds.is_pydantic(type(value)):
            return self._dump(value)
        if isinstance(value, contents.ARRAYS):
            return list(value)
        if isinstance(value, Mapping):
            return dict(value)
        remedies = (remedy for name, remedy in _REMEDIES.items() if hasattr(type(value), name))
        remedy = next(remedies, "use a dict, a dataclass or a model")
        raise TypeError(f"{type(value).__name__} has no JSON form; {remedy}")

    def _dump(self, value: Any, **options: Any) -> Any:
        dumped, is_all = dumping.dump(value, self._fallback, **options), "include" not in options
        if self._whole and dumping.may_hold_back(type(value)):
            dumped = self._restorer.restored(value, dumped, excluded=is_all)
        return dumped | self._mark(value) if is_all and type(value) in self._twins else dumped

    def _fallback(self, value: Any) -> Any:
        if kinds.is_pydantic(type(value)):  # The hook would hand it back to pydantic.
            raise TypeError(f"{type(value).__name__} has no JSON form")
        return msgspec.json.decode(self._text(value))

    def _mark(self, value: Any) -> dict[str, str]:
        return {CLASS_KEY: type(value).__qualname__}

    def _holds_misread(self, value: Any) -> bool:
        """Whether msgspec would write a part of it wrongly, and without asking the hook.

        It goes level by level and class by class, so that little Python code runs for each part.
        """
        if type(value) in _BUILTINS and _is_plain(value):
            return False
        level = [value]
        while level:
            classes, inner = set(map(type, level)), list[Any]()
            for cls in classes - contents.SCALARS:
                some = level if len(classes) == 1 else [one for one in level if type(one) is cls]
                if cls in _BUILTINS:
                    inner += gc.get_referents(*some)
                elif (layout := contents.layout(cls)) is not None:
                    if self._is_special(cls) or not layout.are_set(some):
                        return True
                    inner += layout.values(some)
                elif issubclass(cls, OrderedDict):
                    return True
                elif issubclass(cls, contents.CONTAINERS):
                    inner += chain.from_iterable(map(contents.members, some))
            level = inner
        return False

    def _is_special(self, cls: type) -> bool:
        return cls in self._twins or cls in self._declared or dumping.has_own_form(cls)

    def _rewritten(self, value: Any) -> Any:
        if (cls := type(value)) in contents.SCALARS:
            return value
        if contents.layout(cls) is None:
            if isinstance(value, Mapping):
                return {key: self._rewritten(item) for key, item in value.items()}
            is_array = isinstance(value, contents.ARRAYS) and value
            return list(map(self._rewritten, value)) if is_array else value
        if dumping.has_own_form(cls):
            return self._dump(value)
        fields = contents.fields(value)
        if cls in self._declared:
            for name, item in contents.fields(value, private=True).items():
                with suppress(InvalidRequest):  # It may be private for having no JSON form.
                    fields[name] = item if name in fields else Raw(self.encode(item, "it"))
        fields = {name: self._rewritten(item) for name, item in fields.items() if item is not UNSET}
        if isinstance(value, Struct):
            made = copy.copy(value)
            for name, item in fields.items():
                structs.force_setattr(made, name, item)
            if cls not in self._twins:
                return made
            fields = msgspec.json.decode(self._encode(made), type=dict[str, Raw])
        return fields | self._mark(value) if cls in self._twins else fields

    def _culprit(self, value: Any, error: BaseException) -> str:
        """The problem of the first part that fails by itself, with the path to it."""
        if isinstance(error, RecursionError):
            return "it contains itself, or is nested too deeply"
        path = ""
        for _ in range(_DEEPEST_PATH):
            for step, inner, attempt in self._parts(value):
                try:
                    attempt()
                except _NO_FORM as found:
                    path, value, error = path + step, inner, found
                    break
            else:
                break
        return problems.placed(str(error), path)

    def _parts(self, value: Any) -> Iterator[tuple[str, Any, Callable[[], Any]]]:
        value = value.value if isinstance(value, Excerpt) else value
        if isinstance(value, contents.ARRAYS):
            for index, item in enumerate(value):
                yield f"[{index}]", item, partial(self._text, item)
        elif isinstance(value, Mapping):
            for key, item in value.items():
                yield problems.step_to(key), item, partial(self._text, {key: item})
        elif kinds.is_model(type(value)) and hasattr(value, "model_dump"):
            for name, item in dumping.held_by(value).items():
                field = Excerpt(lambda dump, name=name: dump(value, include={name}), item)  # type: ignore[misc]
                yield f".{name}", item, partial(self._text, field)
        else:
            for name, item in contents.fields(value).items():
                yield f".{name}", item, partial(self._text, item)


def _is_plain(value: Any) -> bool:
    """No other code of the standard library finds as quickly that a value holds only builtins."""
    try:
        marshal.dumps(value, 2)
    except ValueError:
        return False
    return True


encode: Encode = _Encoder(whole=False).encode
encode_whole: Encode = _Encoder(whole=True).encode


@kinds.remembered
def encoder_for(kind: Any) -> Encode:
    """As `encode_whole`, for a value that this runtime will read back as a `kind`."""
    return _encoder_for(kind, whole=True)


@kinds.remembered
def outcome_encoder_for(kind: Any) -> Encode:
    """A secret stays masked unless `kind` can hide it again, as the agent may pass it on."""
    return _encoder_for(kind, whole=any(kinds.is_pydantic(it.kind) for it in routes.parts(kind)))


def _encoder_for(kind: Any, whole: bool) -> Encode:
    classes = (kinds.class_of(part.kind) for part in routes.parts(kind))
    declared = frozenset(filter(_hides_fields, classes))
    if (twins := routes.twins(kind)) or declared:
        return _Encoder(whole, declared, twins).encode
    return encode_whole if whole else encode


def _hides_fields(cls: Any) -> bool:
    if kinds.is_model(cls):
        return any(field.exclude for field in kinds.field_infos(cls).values())
    return records.is_attrs(cls) and any(one.name[0] == "_" for one in cls.__attrs_attrs__)


def encode_as_released(value: Any, what: str) -> bytes:
    """Release 0.1.0 named a call by this text."""

    def hook(item: Any) -> Any:
        if hasattr(item, "model_dump"):
            return item.model_dump(mode="json", by_alias=True)
        return Raw(encode(item, what))

    try:
        return msgspec.json.encode(value, enc_hook=hook).replace(b"\n", b" ")
    except _NO_FORM:
        return encode(value, what)
