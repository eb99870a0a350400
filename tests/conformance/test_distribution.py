"""The suite stands alone: it shares no code with `arcp`, and no name with any SDK."""

import ast
import subprocess
import sys
import zipfile

import pytest

from tests.conformance.app import make_runtime
from tests.conformance.running import SUITE, TOKENS, judge


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=SUITE, check=True, timeout=100)
    (built,) = folder.iterdir()
    return built


def test_it_imports_only_the_standard_library_and_websockets():
    imported = set()
    for path in (SUITE / "arcp_conformance").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    packages = {name.partition(".")[0] for name in imported}
    assert packages - sys.stdlib_module_names == {"arcp_conformance", "websockets"}


def test_the_wheel_has_one_package_one_command_and_one_dependency(wheel):
    root = zipfile.Path(wheel)
    with root.root:
        package, info = sorted(root.iterdir(), key=lambda entry: len(entry.name))
        metadata = (info / "METADATA").read_text(encoding="utf-8").splitlines()
        commands = (info / "entry_points.txt").read_text().split("\n")
    assert package.name == "arcp_conformance"
    assert [line for line in metadata if line.startswith("Requires-Dist")] == [
        "Requires-Dist: websockets>=15"
    ]
    assert commands[:2] == ["[console_scripts]", "arcp-conformance = arcp_conformance.cli:main"]


async def test_the_wheel_runs_beside_the_official_sdk(wheel, official_python, serve, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    served = await serve(make_runtime())
    beside = {"python": official_python, "cwd": tmp_path}
    entries = await judge("runtime", served.url, *TOKENS, "--only", "job.result", **beside)
    assert entries["job.result"]["verdict"] == "pass"
