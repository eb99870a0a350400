"""The public names, read from the source so that no Python or dependency version shows through."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[2]
MODULES = ("arcp", "arcp.events", "arcp.sync", "arcp.testing", "arcp.jwt", "arcp.litellm")
_FIXTURE = "arcp.testing.plugin.arcp_harness"


@dataclass(frozen=True)
class Surface:
    package: griffe.Module
    exported: dict[str, griffe.Object]  # by the name that users import
    unexported: dict[str, griffe.Object]  # what users get or supply without an import

    @property
    def entries(self) -> dict[str, griffe.Object]:
        return self.exported | self.unexported

    def everything(self) -> Iterator[tuple[str, griffe.Object]]:
        """Each name that has a heading: the entries, and their methods and properties."""
        for name, entry in self.entries.items():
            yield name, entry
            for member in calls(entry):
                yield f"{name}.{member.name}", member

    def name_of(self, definition: griffe.Object) -> str | None:
        return next((name for name, one in self.entries.items() if one is definition), None)

    def find(self, name: griffe.ExprName | griffe.ExprAttribute) -> griffe.Object | None:
        """What a name in the source refers to, if this package defines it."""
        root, _, path = name.canonical_path.partition(".")
        return _definition(self.package[path]) if root == "arcp" else None


def load() -> Surface:
    package = griffe.load("arcp", search_paths=[ROOT], allow_inspection=False)
    surface = Surface(package, exported={}, unexported={})
    for path in MODULES:
        module = package.modules_collection[path]
        for name in module.exports:
            if not module[name].is_module:
                surface.exported[f"{path}.{name}"] = _definition(module[name])
    surface.unexported["arcp_harness"] = package.modules_collection[_FIXTURE]
    for name, entry in surface.exported.items():
        # The blocking face repeats the names of the classes that it wraps.
        prefix = "sync." if name.startswith("arcp.sync.") else ""
        _add_classes_named_by(name, entry, prefix, surface)
    return surface


def is_constructed(name: str) -> bool:
    """Whether users call the class. The constructors of the others take private arguments."""
    handed_out = name.endswith((".Session", ".Job", ".Context", ".Server"))
    return name.startswith("arcp.") and not handed_out


def calls(entry: griffe.Object) -> list[griffe.Object]:
    """A class's methods and properties."""
    return [one for one in _members(entry) if one.is_function or "property" in one.labels]


def fields(entry: griffe.Object) -> list[griffe.Attribute]:
    return [one for one in _members(entry) if one.is_attribute and "property" not in one.labels]


def type_of(attribute: griffe.Attribute) -> griffe.Expr | str | None:
    """Its annotation, or else the type of what the constructor assigns to it."""
    value, constructor = attribute.value, attribute.parent.members.get("__init__")
    if attribute.annotation is not None or constructor is None:
        return attribute.annotation
    if isinstance(value, griffe.ExprCall):
        return value.function
    if isinstance(value, griffe.ExprName) and value.name in constructor.parameters:
        return constructor.parameters[value.name].annotation
    return None


def _members(entry: griffe.Object) -> list[griffe.Object]:
    """The public ones, with those of a private base, which has no entry of its own."""
    if not entry.is_class:
        return []
    found = [one for name, one in entry.members.items() if not name.startswith("_")]
    for base in entry.resolved_bases:
        if base.name.startswith("_"):
            found += [one for one in _members(base) if one.name not in entry.members]
    return found


def _definition(found: griffe.Object | griffe.Alias) -> griffe.Object:
    return found.final_target if found.is_alias else found


def _add_classes_named_by(name: str, entry: griffe.Object, prefix: str, surface: Surface) -> None:
    parts = [entry, *_members(entry)]
    if is_constructed(name) and "__init__" in entry.members:
        parts.append(entry["__init__"])
    for part in parts:
        if part.is_function:
            for annotation in [*(one.annotation for one in part.parameters), part.returns]:
                _add_classes_in(annotation, prefix, surface)
        elif part.is_attribute:
            _add_classes_in(type_of(part), prefix, surface)


def _add_classes_in(annotation: griffe.Expr | str | None, prefix: str, surface: Surface) -> None:
    if isinstance(annotation, griffe.ExprName | griffe.ExprAttribute):
        found = surface.find(annotation)
        if found is None or surface.name_of(found) is not None:
            return
        if found.is_attribute:
            _add_classes_in(found.value, prefix, surface)
        elif "TypedDict" not in map(str, found.bases):  # its keys are shown as parameters
            name = prefix + found.name
            assert name not in surface.unexported, f"two classes would be called {name}"
            surface.unexported[name] = found
            _add_classes_named_by(name, found, prefix, surface)
    elif isinstance(annotation, griffe.Expr):
        for part in annotation.iterate(flat=False):
            _add_classes_in(part, prefix, surface)
