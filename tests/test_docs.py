"""The manual is true: its programs run, its links lead somewhere, and its limits are the code's."""

import ast
import dataclasses
import itertools
import re
import subprocess
import sys
import tomllib

import pytest
from markdown_it import MarkdownIt

import arcp
from tests.support.anchors import anchors
from tests.support.serving import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EVERY_PAGE = [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("[ce]*/**/*.md"))]
LONGEST_CELL = 150  # characters as they are shown: about two short sentences


def blocks(language):
    return [
        pytest.param(code, id=f"{page.name}:{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL), 1
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_a_program_in_the_manual_runs(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    command = [sys.executable, "example.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("code", blocks("py"))
def test_a_fragment_in_the_manual_is_python_with_real_names(code):
    compile(code, "fragment", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    for name in re.findall(r"(?<![\w/.-])arcp\.([A-Z]\w+)", code):
        assert hasattr(arcp, name)


@pytest.mark.parametrize("page", EVERY_PAGE, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in anchors(path.read_text()).values()


@pytest.mark.parametrize("page", EVERY_PAGE, ids=lambda page: page.name)
def test_no_table_cell_holds_a_paragraph(page):
    tokens = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    cells = [
        "".join(piece.content for piece in content.children)
        for opening, content in itertools.pairwise(tokens)
        if opening.type == "td_open"
    ]
    too_long = [cell for cell in cells if len(cell) > LONGEST_CELL]
    assert not too_long, "split these rows, or move their text below the table"


def test_every_page_is_in_the_readme_and_every_limit_in_its_page():
    readme, limits = PAGES[0].read_text(), (ROOT / "docs/limits.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [f.name for f in dataclasses.fields(arcp.Limits) if f"`{f.name}`" not in limits] == []


def test_the_architecture_page_names_real_files_and_the_checked_layers():
    page = (ROOT / "docs/architecture.md").read_text()
    roots = [ROOT, ROOT / "arcp", ROOT / "arcp/runtime", ROOT / "arcp/cli", ROOT / "arcp/console"]
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", page)
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    (checked,) = (
        one for one in contracts["contracts"] if one.get("containers") == ["arcp.runtime"]
    )
    table = page.partition("| In `arcp/runtime/` |")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `(\w+)", table, re.MULTILINE) == checked["layers"]
