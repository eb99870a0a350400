import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.serving import ROOT

EXAMPLES = ["approval", "chat", "coder", "fastapi_app", "git_log", "llm", "notebook"]


@pytest.mark.timeout(300)
def test_a_users_program_and_the_examples_pass_strict_mypy(tmp_path):
    files = [Path(__file__).with_name("program.py")]
    files += [ROOT / "examples" / f"{name}.py" for name in EXAMPLES]
    # With the project's own strictness, it finds all of `arcp` in the cache of a plain `mypy`.
    options = ["--strict", "--config-file="]
    cache = f"--cache-dir={ROOT / '.mypy_cache'}"
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, cache, *files],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stdout + done.stderr
