"""Stdio runtimes that start at once. The suite wants one a check, and imports cost a second each.

`forking.py serve SOCKET` imports the app once. `forking.py attach SOCKET` is the command for the
suite: it hands its stdio to a fork of that process, and exits when the fork does.
"""

import os
import signal
import socket
import sys


def attach(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.recv(1)


def serve(path):
    import asyncio

    from tests.conformance.app import runtime

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        print("listening", flush=True)
        while True:
            attached, _ = listener.accept()
            if os.fork() == 0:
                break
            attached.close()
    for number, descriptor in enumerate(socket.recv_fds(attached, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    asyncio.run(runtime.serve_stdio())
    os._exit(0)


if __name__ == "__main__":
    {"attach": attach, "serve": serve}[sys.argv[1]](sys.argv[2])
