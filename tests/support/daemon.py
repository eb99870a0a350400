"""Outside servers as children on loopback, for the tests, the scripts and the benchmarks."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

_START_TIMEOUT = 60
# The server takes the shell's place. The subshell ends it if we die without a word, as by kill -9.
_TETHER = 'exec 3<&0; (read -r _ <&3 || kill -s QUIT $$) & exec "$@" </dev/null 3<&-'


def find(program):
    """On PATH, or where Debian puts servers. The newest PostgreSQL wins."""
    versions = Path("/usr/lib/postgresql").glob("*/bin")
    newest = sorted(versions, key=lambda path: float(path.parent.name), reverse=True)
    places = [os.environ.get("PATH", ""), *map(str, newest), "/usr/sbin"]
    return shutil.which(program, path=os.pathsep.join(places))


def require(*programs):
    """Skip the test if one is missing; fail it under ARCP_TEST_NO_SKIPS."""
    for program in programs:
        if find(program) is None:
            stop = pytest.fail if os.environ.get("ARCP_TEST_NO_SKIPS") else pytest.skip
            stop(f"needs the program {program}, which is not installed")


def free_port():
    """Below those that the system hands out, so that it stays free while its server restarts.

    The same UDP port stays bound until this process ends, so no other call anywhere returns it.
    """
    for _ in range(100):
        port = 15000 + secrets.randbelow(17000)
        with (
            socket.socket(type=socket.SOCK_DGRAM) as claim,
            socket.socket() as probe,
            suppress(OSError),
        ):
            claim.bind(("127.0.0.1", port))
            probe.bind(("127.0.0.1", port))
            claim.detach()
            return port
    raise RuntimeError("no port is free")


class Daemon:
    """A server with a directory of its own, which lasts for the `with` block."""

    stop_signal = signal.SIGTERM
    refuses_root = True

    def __init__(self, port=None):
        self.port = port or free_port()
        self._any_port = not port
        self._process = None
        self._identity = {}
        if self.refuses_root and os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            self._identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    def prepare(self):
        """Fill the directory, once."""

    def command(self):
        raise NotImplementedError

    def ready(self):
        raise NotImplementedError

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix=f"arcp-{type(self).__name__.lower()}-"))
        try:
            if self._identity:
                os.chown(self.directory, self._identity["user"], self._identity["group"])
            self.prepare()
            try:
                self.start()
            except RuntimeError:
                if not (self._any_port and "in use" in self.log):
                    raise
                self.port = free_port()  # another process took it since it was picked
                self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self._remove_directory()

    def _remove_directory(self):
        """A browser's helpers write to it for a moment after the browser has exited."""
        deadline = time.monotonic() + _START_TIMEOUT
        while self.directory.exists():
            shutil.rmtree(self.directory, ignore_errors=time.monotonic() < deadline)
            time.sleep(0.01)

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    @property
    def pid(self):
        return self._process.pid

    def run(self, *command):
        """One of the server's tools, as the server's user."""
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=600, **self._child_options()
        )
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed: {done.stderr}")
        return done.stdout.strip()

    def _child_options(self):
        clean = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        return {"cwd": self.directory, "env": clean | {"LC_ALL": "C"}, **self._identity}

    def start(self):
        with (self.directory / "log").open("ab") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", _TETHER, "sh", *map(str, self.command())],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for its owner, which stops things in order
                **self._child_options(),
            )
        deadline = time.monotonic() + _START_TIMEOUT
        while not self.ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log}")
            time.sleep(0.01)

    def stop(self):
        process, self._process = self._process, None
        if process is None:
            return
        process.send_signal(self.stop_signal)
        try:
            process.wait(_START_TIMEOUT)
        finally:
            process.kill()
            process.communicate(b"\n")
