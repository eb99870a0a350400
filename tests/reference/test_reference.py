"""docs/reference.md is current and whole, and shows nothing that is private."""

import inspect
import re
from importlib import import_module

import pytest

from tests.reference.page import PAGE, render
from tests.reference.surface import MODULES, load
from tests.support.anchors import anchors


@pytest.fixture(scope="module")
def surface():
    return load()


def test_the_reference_is_current(surface):
    current = PAGE.read_text(encoding="utf-8").splitlines()
    assert current == render(surface).splitlines(), "it is stale: run scripts/reference"


def test_every_public_name_has_a_docstring(surface):
    assert [name for name, definition in surface.everything() if not definition.docstring] == []


def test_it_has_every_name_that_a_running_program_finds(surface):
    documented = {name for name, _ in surface.everything()} | set(MODULES)
    found = set()
    for path in MODULES:
        module = import_module(path)
        for name in module.__all__:
            found.add(f"{path}.{name}")
            if inspect.isclass(value := getattr(module, name)):
                found |= {
                    f"{path}.{name}.{attribute}"
                    for attribute, member in vars(value).items()
                    if not attribute.startswith("_")
                    and (inspect.isfunction(member) or isinstance(member, property))
                }
    assert found - documented == set()


def test_it_has_the_classes_that_users_get_without_an_import(surface):
    assert {"Server", "Files", "sync.Files", "Child", "Provisioner"} <= surface.unexported.keys()


def test_it_names_nothing_private(surface):
    page = render(surface)
    assert re.findall(r"(?<![\w\\])_[A-Za-z]\w*", page) == []
    public = {name for name, _ in surface.everything()} | set(MODULES)
    for name in set(re.findall(r"\barcp(?:\.\w+)+", page)) - public:
        owner, _, field = name.rpartition(".")
        assert owner in surface.entries and field in surface.entries[owner].members, name


def test_names_that_differ_only_by_a_dot_link_to_their_own_entries():
    page = PAGE.read_text()
    anchor_of = anchors(page)
    assert anchor_of["arcp.JobInfo"] != anchor_of["arcp.Job.info"]
    assert f"[`JobInfo`](#{anchor_of['arcp.JobInfo']})" in page
