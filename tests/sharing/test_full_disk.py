"""A store whose disk is full can still start and delete, and recovers when its jobs expire."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.sharing.full_disk import DISK


def on_a_small_disk(directory):
    """The start of a command that alone sees such a disk, or `None` where none can be mounted."""
    mount = f'mount -t tmpfs -o size={DISK} none "$0" && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(directory)]
    if not shutil.which("unshare"):
        return None
    trial = subprocess.run([*command, "true"], capture_output=True, timeout=20)
    return None if trial.returncode else command


def test_a_full_disk_recovers_by_itself(tmp_path):
    program = [sys.executable, "-m", "tests.sharing.full_disk", str(tmp_path)]
    mounted = on_a_small_disk(tmp_path)
    done = subprocess.run(
        [*mounted, *program] if mounted else [*program, "--limit-files"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"SQLITE_TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
