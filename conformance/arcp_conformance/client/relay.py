"""The "runtime" that a client under test starts for stdio: it joins its pipes to the suite.

Run by path, with the suite's loopback port as its argument. It imports nothing of the suite, so
that it starts at once.
"""

import contextlib
import os
import socket
import sys
import threading


def _forward_stdin(suite: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(sys.stdin.fileno(), 65536):
            suite.sendall(data)
        suite.shutdown(socket.SHUT_WR)


def main() -> None:
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as suite:
        threading.Thread(target=_forward_stdin, args=(suite,), daemon=True).start()
        with contextlib.suppress(OSError):
            while data := suite.recv(65536):
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
