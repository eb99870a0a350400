"""What the distributions offer: extras, programs and pytest fixtures."""

import os
import re
import subprocess
import sys
import tempfile


def read(projects):
    found = {}
    for project in projects:
        name = project["name"]
        found[name] = [f"Python {project['requires-python']}"]
        found[name] += [f"program {program}" for program in project["scripts"]]
        for extra in project.get("optional-dependencies", {}):
            found[f"{name}[{extra}]"] = ["extra"]
        for plugin, module in project.get("entry-points", {}).get("pytest11", {}).items():
            found[f"pytest plugin {plugin}"] = [f"fixture {one}" for one in _fixtures(module)]
    return found


def _fixtures(module):
    """Each with its scope, unless that is one test."""
    alone = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with tempfile.TemporaryDirectory() as empty:
        listing = subprocess.check_output(
            [sys.executable, "-m", "pytest", "--fixtures", "--color=no", "-p", module],
            cwd=empty,
            env=os.environ | alone,
            text=True,
            timeout=60,
        )
    ours = listing.partition(f"fixtures defined from {module}")[2]
    return re.findall(r"^(\w.*?) -- ", ours, re.MULTILINE)
