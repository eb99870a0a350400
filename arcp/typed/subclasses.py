"""A value that holds subclasses of its declared classes, which this runtime will read back.

It is written and read as a narrower type, with a union in the place of each base class. A heading
names the classes. They are looked for among the declared ones' subclasses, and never imported.
"""

import inspect
import typing
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import chain, islice
from types import GenericAlias
from typing import Annotated, Any, NamedTuple, Union

import msgspec

from arcp.typed import contents, dumping, kinds, reading, records, routes, scalars

# No encoder writes these spaces, so no value is mistaken for a heading.
_START, _MIDDLE = b'{ "$classes":', b', "$value":'
_IN_A_STEP = 1000
_DEEPEST = 1000  # A value that goes deeper, or contains itself, cannot be written anyway.


class Narrowed(NamedTuple):
    kind: Any
    classes: tuple[type, ...] = ()
    root: type | None = None  # This is the class of the value itself, if it is among them.
    lost: tuple[str, ...] = ()  # These classes will not come back.

    def headed(self, data: bytes) -> bytes:
        if not self.classes:
            return data
        names = [self.root and _name(self.root), *map(_name, self.classes)]
        return b"".join((_START, msgspec.json.encode(names), _MIDDLE, data, b"}"))


def are_possible(kind: Any) -> bool:
    return any(map(type.__subclasses__, _bases(kind)))


def give_form_to(cls: type) -> bool:
    """Whether a record or a model derives from it."""
    return any(map(_has_fields, _family(cls)))


def collect(value: Any, found: set[type]) -> Generator[None, None, None]:
    """Add the class of the value and of each of its parts, as work in short steps."""
    stack: list[Iterator[Any]] = [iter([value])]
    while 0 < len(stack) < _DEEPEST:
        if not (some := list(islice(stack[-1], _IN_A_STEP))):
            stack.pop()
            continue
        found.update(map(type, some))
        inner = (_members(one) for one in some if type(one) not in contents.SCALARS)
        stack.append(chain.from_iterable(inner))
        yield


def _members(value: Any) -> Iterable[Any]:
    """A dict's are copied, since another task may add a key between two steps."""
    if kinds.is_model(type(value)):
        return dumping.held_by(value).values()
    return value if isinstance(value, list | tuple) else tuple(contents.members(value))


def for_writing(kind: Any, root: type, held: set[type]) -> Narrowed:
    records_held = sorted(filter(_has_fields, held), key=_name)
    classes = _reached(kind, lambda base: [cls for cls in records_held if base in cls.__mro__])
    narrowed = _narrowed(kind, classes, root if root in classes else None)
    parts = routes.parts(narrowed.kind)
    declared = {kinds.class_of(part.kind) for part in parts}
    lost = tuple(cls.__name__ for cls in classes if cls not in declared)
    return narrowed._replace(lost=lost)


def for_reading(kind: Any, data: bytes, known: tuple[type, ...]) -> tuple[Narrowed, bytes]:
    """The type, and the data without its heading. The `known` classes go before their namesakes."""
    if not data.startswith(_START):
        return Narrowed(kind), data
    end = data.index(_MIDDLE)
    root, *names = msgspec.json.decode(data[len(_START) : end])

    def named(base: type) -> list[type]:
        family = [cls for cls in known if base in cls.__mro__] if known else list(_family(base))
        return [cls for name in names if (cls := _called(name, family)) is not None]

    classes = _reached(kind, named)
    narrowed = _narrowed(kind, classes, root and _called(root, classes))
    lost = tuple(name for name in names if _called(name, classes) is None)
    return narrowed._replace(lost=lost), data[end + len(_MIDDLE) : -1]


def _name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _called(name: str, classes: Iterable[type]) -> type | None:
    """A class may have moved to another module. One with slots replaces an older namesake."""
    namesakes = [cls for cls in classes if cls.__qualname__ == name.partition(":")[2]]
    if exact := [cls for cls in namesakes if _name(cls) == name]:
        return exact[-1]
    return namesakes[-1] if len({cls.__module__ for cls in namesakes}) == 1 else None


def _family(cls: type) -> Iterator[type]:
    yield cls
    direct: list[type] = type.__subclasses__(cls)
    for one in direct:
        yield from _family(one)


def _has_fields(cls: type) -> bool:
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or kinds.is_model(cls) or contents.layout(cls) is not None


@kinds.remembered
def _bases(kind: Any) -> list[type]:
    """The declared classes in whose place a record or a model could stand."""
    classes = (kinds.class_of(part.kind) for part in routes.parts(kind))
    return [
        cls
        for cls in dict.fromkeys(one for one in classes if isinstance(one, type))
        if _has_fields(cls) or _is_plain_class(cls)
    ]


def _is_plain_class(cls: type) -> bool:
    is_known = cls in routes.ARRAYS or cls in routes.OBJECTS or hasattr(cls, "__required_keys__")
    return not is_known and cls.__module__ not in ("types", "typing") and scalars.is_formless(cls)


def _reached(kind: Any, under: Callable[[type], list[type]]) -> tuple[type, ...]:
    """The classes `under` each declared one, and under those that these declare in turn."""
    found, seen = [kind], set[type]()
    for one in found:  # It grows meanwhile.
        for base in _bases(one):
            if base not in seen:
                seen.add(base)
                found += [cls for cls in under(base) if cls not in found[1:]]
    return tuple(found[1:])


def _narrowed(kind: Any, classes: tuple[type, ...], root: type | None) -> Narrowed:
    narrow = _plan((kind, classes, root))
    return Narrowed(kind) if narrow is None else Narrowed(narrow, classes, root)


@kinds.remembered
def _plan(request: tuple[Any, tuple[type, ...], type | None]) -> Any:
    """`None` if the type needs no change, or if the changed one could not be read."""
    kind, classes, root = request
    try:
        if (narrow := _Narrower(classes).apply(kind, root)) is kind:
            return None
        reading.decoder(narrow)
    except (NameError, TypeError, ValueError, RuntimeError):
        return None
    return narrow


class _Narrower:
    def __init__(self, classes: tuple[type, ...]) -> None:
        self._classes = classes

    def apply(self, kind: Any, root: type | None = None) -> Any:
        if not self._changes(kind):
            return kind
        bare, notes = kinds.peel(kind)
        if notes:
            return Annotated[self.apply(bare, root), *notes]
        members = kinds.members(bare)
        taken = {kinds.class_of(kinds.peel(one)[0]) for one in members}
        options = [one for member in members for one in self._options(member, taken)]
        options = [one for one in options if kinds.class_of(one) is root] or options
        return options[0] if len(options) == 1 else Annotated[Union[*options], routes.MARKED]

    def _changes(self, kind: Any) -> bool:
        """Pydantic alone decides what a model's fields hold."""
        outer = (kinds.class_of(part.kind) for part in routes.parts(kind) if not part.in_model)
        return any(self._under(cls) for cls in outer if cls in _bases(kind))

    def _under(self, base: type) -> list[type]:
        return [cls for cls in self._classes if base in cls.__mro__[1:]]

    def _options(self, kind: Any, taken: set[Any]) -> list[Any]:
        bare, notes = kinds.peel(kind)
        if notes or not self._changes(kind):
            return [self.apply(kind)]
        base, arguments = kinds.class_of(bare), typing.get_args(bare)
        if records.of(bare) is None and base not in _bases(bare):
            return [
                GenericAlias(base, tuple(it if it is ... else self.apply(it) for it in arguments))
            ]
        options = [_like(cls, arguments) for cls in self._under(base) if cls not in taken]
        is_concrete = routes.fields_of(bare) and not inspect.isabstract(base)
        if is_concrete or base in self._classes:
            options.insert(0, bare)
        return list(map(self._with_fields, options))

    def _with_fields(self, kind: Any) -> Any:
        fields = {} if kinds.is_model(kind) else routes.fields_of(kind) or {}
        return kinds.Retyped(kind, self.apply) if any(map(self._changes, fields.values())) else kind


def _like(cls: Any, arguments: tuple[Any, ...]) -> Any:
    """A generic subclass takes its base's arguments."""
    is_alike = arguments and len(getattr(cls, "__parameters__", ())) == len(arguments)
    return cls[arguments] if is_alike else cls
