"""The reference as Markdown: an index, then a heading, a stub and a docstring for each name."""

import re

import griffe

from tests.reference.stubs import stub
from tests.reference.surface import MODULES, ROOT, Surface, calls
from tests.support.anchors import anchors

PAGE = ROOT / "docs" / "reference.md"
_UNEXPORTED = "Without an import"
_INTRODUCTION = """\
# API reference

`scripts/reference` writes this page from the signatures and docstrings, so make changes there.

Only these names are public. Where a type has `timedelta`, a number means seconds. Signatures leave
out `self`. A class that shows only fields takes them as keyword arguments, unless it comes only
from a call. A type checker knows that a call which takes a type, such as `ask`, returns that type.
"""


def render(surface: Surface) -> str:
    sections = []
    for module in MODULES:
        names = [name for name in surface.exported if name.rpartition(".")[0] == module]
        about = surface.package.modules_collection[module].docstring.value
        sections.append((module, about, names))
    about = "Calls return these, or take an object of their shape. Their names are for this page."
    sections.append((_UNEXPORTED, about, list(surface.unexported)))

    known = {name for name, _ in surface.everything()}
    blocks = [_INTRODUCTION + "".join(f"\n- {_link(title, title)}" for title, _, _ in sections)]
    for title, about, names in sections:
        names.sort(key=lambda name: (_is_error(surface.entries[name]), name.lower()))
        index = ", ".join(_link(f"`{name.removeprefix(f'{title}.')}`", name) for name in names)
        blocks += [f"## {title}", about, index]
        for name in names:
            entry = surface.entries[name]
            blocks += _describe(f"### {name}", stub(name, entry, surface), entry, known)
            for member in calls(entry):
                path = f"{name}.{member.name}"
                blocks += _describe(f"#### {path}", stub(path, member, surface), member, known)
    page = "\n\n".join(blocks) + "\n"
    anchor_of = anchors(page)
    return re.sub(r"\]\(#([^)]+)\)", lambda link: f"](#{anchor_of[link[1]]})", page)


def _describe(heading: str, code: str, definition: griffe.Object, known: set[str]) -> list[str]:
    def link_if_known(quoted: re.Match[str]) -> str:
        return _link(quoted[0], quoted[1]) if quoted[1] in known else quoted[0]

    blocks = [heading.replace("__", r"\_\_"), f"```py\n{code}\n```"]
    if definition.docstring is not None:
        blocks.append(re.sub(r"`(\w+\.[\w.]+)`", link_if_known, definition.docstring.value))
    return blocks


def _is_error(entry: griffe.Object) -> bool:
    return entry.is_class and any(one.name == "ARCPError" for one in [entry, *entry.mro()])


def _link(text: str, heading: str) -> str:
    """`render` turns the heading into its anchor, once it has all the headings."""
    return f"[{text}](#{heading})"
