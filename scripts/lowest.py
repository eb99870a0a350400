"""The lowest dependency versions that the two pyproject.toml files allow, for scripts/test-lowest.

`requirements` and `constraints` print files for pip. `verify` checks the running interpreter.
"""

import re
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
# The locked google-api-core, which a2a-sdk brings, refuses our lowest opentelemetry-api.
RELEASED_WITH = {"httpcore2": "httpx2", "google": "a2a"}


def read_pyproject(directory: Path) -> dict[str, Any]:
    return tomllib.loads((directory / "pyproject.toml").read_text(encoding="utf-8"))


def pin_to_lowest(requirement: str) -> str:
    found = re.fullmatch(r"([^<>=~!;]+)>=([^,;]+)[^;]*(;.*)?", requirement)
    if found is None:
        sys.exit(f"{requirement!r} must start with a lower bound, as in name>=1.2")
    name, lowest, marker = found.groups(default="")
    return f"{name}=={lowest}{marker}"


def pins() -> list[str]:
    declared = []
    for directory in (ROOT, ROOT / "conformance"):
        project = read_pyproject(directory)["project"]
        declared += project["dependencies"]
        for extra in project.get("optional-dependencies", {}).values():
            declared += extra
    return sorted({pin_to_lowest(requirement) for requirement in declared})


def family(requirement: str) -> str:
    """The first word of its name, which `mcp-types` shares with `mcp`."""
    word = re.split(r"\W", requirement.lower())[0]
    return RELEASED_WITH.get(word, word)


def print_requirements() -> None:
    tools = read_pyproject(ROOT)["dependency-groups"]["quick-tests"]
    print("\n".join(pins() + tools))


def print_constraints() -> None:
    """The rest stays as locked. A family is released in step, so all of it is left to pip."""
    lowered = {family(pin) for pin in pins()}
    for line in (ROOT / "requirements.lock").read_text(encoding="utf-8").splitlines():
        if family(line) not in lowered:
            print(line)


def verify() -> None:
    # The other commands run before anything is installed.
    from packaging.requirements import Requirement

    verified = []
    for pin in map(Requirement, pins()):
        if pin.marker is None or pin.marker.evaluate():
            installed = version(pin.name)
            if installed not in pin.specifier:
                sys.exit(f"{pin.name} {installed} is installed, not {pin}, in {sys.prefix}")
            verified.append(f"{pin.name} {installed}")
    print("Lowest versions:", ", ".join(verified))


if __name__ == "__main__":
    commands = {
        "requirements": print_requirements,
        "constraints": print_constraints,
        "verify": verify,
    }
    commands[sys.argv[1]]()
