"""The first code of a program's process. It becomes the program only when the runtime says so.

By then the runtime has tied the process to its own life, so a runtime that dies at any moment
leaves no program behind. This is run as a script, and imports little so that it starts fast.

Its arguments are the descriptor of a socket to the runtime and, in a sandbox, ports to listen on.
"""

import errno
import marshal
import os
import signal
import sys


def _report_ready(control: int, ports: list[str]) -> None:
    """Only a process inside can make sockets in the sandbox's network."""
    import socket

    os.closerange(3, control)
    os.closerange(control + 1, os.sysconf("SC_OPEN_MAX"))
    os.setsid()
    listeners = [socket.create_server(("127.0.0.1", int(port)), backlog=1024) for port in ports]
    while not _init_waits():
        os.sched_yield()
    with socket.socket(fileno=os.dup(control)) as runtime:
        socket.send_fds(runtime, [b"!"], [listener.fileno() for listener in listeners])


def _init_waits() -> bool:
    """Bubblewrap's init asks to die with its parent after it has started us, and then sleeps."""
    with open("/proc/1/stat", "rb") as stat:
        return stat.read().rpartition(b")")[2].split()[0] == b"S"


def _leave_a_watcher(lifeline: int) -> None:
    """It is a grandchild, since a program may wait for all of its children."""
    if child := os.fork():
        os.waitpid(child, 0)
        os.close(lifeline)
        return
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if not os.fork():
        os.dup2(lifeline, 0)
        os.closerange(1, lifeline + 64)
        os.read(0, 1)
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _become(argv: list[bytes], env: dict[bytes, bytes]) -> None:
    """A script without a `#!` line goes to the shell, as it does from a shell or from `execvp`."""
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        if error.errno == errno.ENOEXEC:
            import shutil

            if path := shutil.which(argv[0], path=os.fsdecode(env.get(b"PATH", os.defpath))):
                with open(path, "rb") as script:
                    if b"\0" not in script.read(256):
                        os.execve("/bin/sh", [b"/bin/sh", path, *argv[1:]], env)
        raise


def main(control: int, ports: list[str]) -> None:
    os.set_inheritable(control, False)  # Its closing tells the runtime that the program runs.
    if ports:
        _report_ready(control, ports)
    orders = b""
    while more := os.read(control, 1 << 20):
        orders += more
    if not orders:
        return
    argv, cwd, env, lifeline = marshal.loads(orders)
    if lifeline is not None:
        _leave_a_watcher(lifeline)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    culprit = cwd
    try:
        if cwd is not None:
            os.chdir(cwd)
        culprit = argv[0]
        _become(argv, env)
    except OSError as error:
        os.write(control, b"%d %s" % (error.errno or 0, culprit))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
    os._exit(127)
