"""The keys of `arcp.toml` and their variables, found by offering them to `arcp serve`."""

import dataclasses
import re
import tempfile
from contextlib import chdir
from pathlib import Path

import arcp
from tests.release import records

TABLES = ["", "limits.", "jwt.", "policy.", "policies.NAME."]
FORMS = {
    "a number": "90",
    "a duration": '"1h30m"',
    "a size": '"64MiB"',
    "a switch": "true",
    "text": '"a=b"',
    "a list": '["a=b"]',
    "a secret in a variable": '{ env = "SECRET" }',
    "a secret in a file": '{ file = "secret" }',
    "a table": '{ alice = "x" }',
    "debug": '"debug"',
    "info": '"info"',
    "warning": '"warning"',
    "error": '"error"',
    "the word text": '"text"',
    "json": '"json"',
}
# Keys are checked in order. This one comes last and is refused, so nothing ever starts.
LAST = "no_such_key"


def read(program, manual):
    words = set(re.findall(r"`([a-z_]+)`", manual))
    words |= {field.name for field in dataclasses.fields(arcp.Limits)}
    keys = {table + word for table in TABLES for word in words}
    for record in records.released().values():
        keys |= record["settings"].keys()

    found = {}
    with tempfile.TemporaryDirectory() as empty, chdir(empty):
        Path("secret").write_text("x")
        for key in keys:
            # No key takes a date, so a known key is refused for its value.
            if _answer(program, key, "1970-01-01").startswith(f"arcp: arcp.toml: {key}: "):
                found[key] = _forms(program, key) + _variables(program, key)
    return found


def _answer(program, key, value):
    Path("arcp.toml").write_text(f"{key} = {value}\n{LAST} = 1\n")
    return program.run("serve", variables={"SECRET": "x"})


def _forms(program, key):
    taken = [form for form, value in FORMS.items() if LAST in _answer(program, key, value)]
    if "text" in taken:  # Any other string then goes without saying.
        taken = [form for form in taken if form == "text" or not FORMS[form].startswith('"')]
    if "a table" in taken:  # So does any other table.
        taken = [form for form in taken if "secret" not in form]
    return [f"takes {form}" for form in taken]


def _variables(program, key):
    """A variable is read if a bad value in it is refused. With no app, nothing starts."""
    Path("arcp.toml").unlink()
    name = "ARCP_" + key.upper().replace(".", "_")
    for bad in ("${UNEXPANDED}", "control\x01character"):
        if program.run("serve", variables={name: bad}).startswith(f"arcp: {name}: "):
            return [f"variable {name}"]
    return []
