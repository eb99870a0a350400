"""Prints the surface of a checkout as a record."""

import sys
import tomllib
from pathlib import Path

checkout = Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[2]).resolve()
sys.path[:0] = [str(checkout), str(checkout / "conformance")]


def main():
    # These import arcp, so the checkout must be on the path first.
    import arcp
    from tests.release import commands, library, packaging, records, routes, settings

    assert Path(arcp.__file__).is_relative_to(checkout), f"{arcp.__file__} is not in {checkout}"
    projects = [
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (checkout, checkout / "conformance")
    ]
    programs = {
        name: commands.Program(name, entry_point)
        for project in projects
        for name, entry_point in project["scripts"].items()
    }
    manual = (checkout / "docs/configuration.md").read_text(encoding="utf-8")
    surface = {
        "packaging": packaging.read(projects),
        "library": library.read(),
        "commands": commands.read(programs.values()),
        "settings": settings.read(programs["arcp"], manual),
        "routes": routes.read(),
    }
    print(records.render(arcp.__version__, surface), end="")


main()
