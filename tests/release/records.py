"""A record is TOML: in each section, a list of facts for each name."""

import json
import tomllib
from pathlib import Path

FOLDER = Path(__file__).with_name("records")


def released():
    """Each release's record, by its version."""
    return {file.stem: tomllib.loads(file.read_text()) for file in sorted(FOLDER.glob("*.toml"))}


def render(version, surface):
    lines = [f"# The public surface of arcp {version}, as `python -m tests.release` printed it."]
    for section, entries in surface.items():
        lines += ["", f"[{section}]"]
        lines += [f"{json.dumps(name)} = {json.dumps(entries[name])}" for name in sorted(entries)]
    return "\n".join(lines) + "\n"
