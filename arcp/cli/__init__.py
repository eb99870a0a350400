"""The `arcp` command."""

import sys


def main() -> None:
    try:
        from arcp.cli.program import execute

        sys.exit(execute(sys.argv[1:]))
    except KeyboardInterrupt:
        # Ctrl-C came during the imports, before a command could handle it.
        sys.exit(130)
