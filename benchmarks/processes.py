"""Starting the peers' programs, and talking to them by lines."""

import json
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS = ROOT / "benchmarks" / "peers"


class Program:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def read(self) -> str:
        assert self.process.stdout is not None
        if line := self.process.stdout.readline().strip():
            return line
        raise SystemExit(f"{self.process.args!r} ended with status {self.process.wait()}")

    def ask(self, line: str = "") -> dict[str, float]:
        assert self.process.stdin is not None
        print(line, file=self.process.stdin, flush=True)
        return dict(json.loads(self.read()))


@contextmanager
def program(
    script: str, *arguments: str, python: str = sys.executable, launcher: Sequence[str] = ()
) -> Iterator[Program]:
    command, pipe = [*launcher, python, str(PEERS / script), *arguments], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield Program(process)
        finally:
            process.kill()


def official_python() -> str:
    """The interpreter of the official SDK's venv, which is made on first use."""
    home = ROOT / ".venv-official"
    python = str(home / "bin" / "python")
    if not any(home.glob("lib/*/site-packages/agentruntimecontrolprotocol-*")):
        print("Installing the official SDK into .venv-official ...", file=sys.stderr)
        venv.create(home, with_pip=True)
        pin = str(ROOT / "benchmarks" / "official.txt")
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", pin], check=True)
    return python


class Runtime(Program):
    url: str
    file: Path


@contextmanager
def runtime(kind: str, store: str) -> Iterator[Runtime]:
    """One of peers/variants.py's, on `memory` or `sqlite`."""
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "store.db")
        url = f"sqlite:///{file}" if store == "sqlite" else store
        with program("variants.py", "serve", f"{kind},{url}") as started:
            served = Runtime(started.process)
            served.url, served.file = served.read(), file
            yield served
