"""What import-linter cannot see of the runtime's structure."""

import ast

import pytest

from tests.support.serving import ROOT

RUNTIME = ROOT / "arcp/runtime"
CHANGING = {"append", "clear", "extend", "pop", "remove", "setdefault", "update"}


def changes_of_rows(source):
    """The lines that assign to, or change, something below a `.row` attribute."""
    for node in ast.walk(ast.parse(source)):
        stored = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        changed = isinstance(node, ast.Attribute) and node.attr in CHANGING
        if (stored or changed) and isinstance(node, ast.Attribute | ast.Subscript):
            inner = ast.walk(node.value)
            if any(isinstance(one, ast.Attribute) and one.attr == "row" for one in inner):
                yield node.lineno


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("job.row.status = 'error'", True),
        ("job.row.state.budget['USD'] -= 1", True),
        ("(job.row.state.children or {}).pop(id)", True),
        ("status = job.row.status", False),
        ("self.row = row", False),
    ],
)
def test_a_change_of_a_row_is_seen(source, found):
    assert bool(list(changes_of_rows(source))) is found


def test_only_a_job_changes_its_row():
    changers = {
        path.name for path in RUNTIME.rglob("*.py") if any(changes_of_rows(path.read_text()))
    }
    assert changers == {"job.py"}


@pytest.mark.parametrize("path", sorted(RUNTIME.glob("rules/*.py")), ids=lambda path: path.name)
def test_a_rule_never_waits(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    assert not any(isinstance(node, ast.AsyncFunctionDef) for node in nodes)
