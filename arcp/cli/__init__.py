"""The `arcp` command."""

import sys


def main() -> None:
    try:
        from arcp.cli.program import execute

        sys.exit(execute(sys.argv[1:]))
    except KeyboardInterrupt:  # before a command could take over the signal
        sys.exit(130)
