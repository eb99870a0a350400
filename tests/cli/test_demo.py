import csv
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.serving import ROOT

SURVEY = ROOT / "examples/survey"


def demo(*arguments):
    command = [sys.executable, SURVEY / "demo.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=100, check=True).stdout


def counted(root, pipeline):
    command = ["sh", "-c", f'find "$0" -type f {pipeline}', root]
    return int(subprocess.check_output(command, timeout=100))


@pytest.fixture
def tree():
    files = {
        "a.py": b"one\ntwo\n",
        "deep/er/copy.py": b"one\ntwo\n",
        "no newline.md": b"one\ntwo",
        ".hidden": b"",
        "latin.txt": "é\r\n".encode("cp1252"),
        "wide.txt": "é\n".encode("utf-16"),
        "image.bin": b"\0\n\n",
        "large.txt": b"x" + "é\n".encode() * 1_500_000,
        "escape\x1b[2J.c": b"\n",
    }
    if sys.platform == "linux":
        files[os.fsdecode(b"caf\xe9.c")] = b"\n\n"
    for name, content in files.items():
        (path := Path("tree", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    Path("tree/loop").symlink_to(".")
    os.mkfifo("tree/pipe")
    return Path("tree").resolve()


def test_the_counts_of_a_real_tree_agree_with_find_and_wc():
    root = Path(sysconfig.get_path("stdlib"), "asyncio")
    report = json.loads(demo(root, "--json"))
    (python,) = (one for one in report["languages"] if one["name"] == "Python")
    assert report["files"] == counted(root, "| wc -l")
    assert report["bytes"] == counted(root, "-exec cat {} + | wc -c")
    assert python["lines"] == counted(root, "-name '*.py' -exec cat {} + | wc -l")


def test_odd_files_are_counted_and_listed(tree):
    printed = demo(tree, "--listing", "all.csv")
    files = counted(tree, "| wc -l")
    lines = counted(tree, "! -name '*.bin' -exec cat {} + | wc -l")
    assert f"{files} files, {lines:,} lines" in printed
    assert "\x1b" not in printed and "a.py" in printed.partition("Duplicates")[2]
    with open("all.csv", newline="", encoding="utf-8") as listing:
        kinds = {row["path"]: row["kind"] for row in csv.DictReader(listing)}
    assert len(kinds) == files
    assert {path: kind for path, kind in kinds.items() if kind != "utf-8"} == {
        "image.bin": "binary",
        "latin.txt": "other encoding",
        "wide.txt": "other encoding",
    }


async def test_the_survey_sees_only_what_its_lease_allows(tree, cli):
    survey = "run", "survey", json.dumps({"root": str(tree)}), "--app", SURVEY / "agent.py"
    assert (await cli(*survey, "--lease", f"fs.read={tree}/deep/**")).json["files"] == 1
    (await cli(*survey)).refused("PERMISSION_DENIED", status=1)


async def test_a_file_that_cannot_be_read_is_counted(tree, cli, monkeypatch):
    size_of = os.path.getsize

    def vanishing(path):  # permissions would not stop root
        size = size_of(path)
        if str(path).endswith("a.py"):
            os.remove(path)
        return size

    monkeypatch.setattr(os.path, "getsize", vanishing)
    request = json.dumps({"root": str(tree), "skip": ["deep"]})
    grant = "--lease", f"fs.read={tree}/**"
    report = (await cli("run", "survey", request, *grant, "--app", SURVEY / "agent.py")).json
    assert report["kinds"]["unreadable"] == 1
    assert "Python" not in [language["name"] for language in report["languages"]]
