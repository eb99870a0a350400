import subprocess
import sys

from tests.support.serving import ROOT


def test_the_planner_reports_a_count_a_denial_and_an_empty_budget(tmp_path):
    command = [sys.executable, ROOT / "examples/planner/planner.py"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    assert [line.split()[:3] for line in done.stdout.splitlines()] == [
        ["guides", "16", "words"],
        ["private", "PERMISSION_DENIED:", "the"],
        ["notes", "BUDGET_EXHAUSTED:", "the"],
        ["left", "USD", "0.60"],
    ]
