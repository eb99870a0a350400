"""The console's imports point one way, as the architecture page says."""

import posixpath
import re

from arcp import console

RANKS = {
    "": -1,
    "protocol": 0,
    "ui": 1,
    "forms": 2,
    "questions": 3,
    "job": 4,
    "views": 4,
    "console": 5,
}


def rank(path):
    return RANKS[path.split("/")[-2]]


def test_each_module_imports_only_from_its_own_folder_and_those_below():
    imports = [
        (path, posixpath.normpath(posixpath.join(posixpath.dirname(path), target)))
        for path, file in console.files().items()
        if path.endswith(".js")
        for target in re.findall(r' from "([^"]+)";', file.body.decode())
    ]
    assert {target for _, target in imports} == {
        path for path in console.files() if path.endswith(".js") and path != "/console/main.js"
    }
    assert [(path, target) for path, target in imports if rank(target) > rank(path)] == []
