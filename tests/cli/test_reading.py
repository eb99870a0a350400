import codecs
import json
import re
from pathlib import Path

import pytest

from arcp.cli import text
from arcp.cli.exits import Failure
from arcp.cli.hosting import config
from arcp.cli.reading import quantities, requests

SAVINGS = {
    "utf-8": str.encode,
    "with a mark": lambda content: content.encode("utf-8-sig"),
    "with two marks": lambda content: codecs.BOM_UTF8 + content.encode("utf-8-sig"),
    "crlf": lambda content: content.replace("\n", "\r\n").encode(),
    "cr": lambda content: content.replace("\n", "\r").encode(),
    "powershell": lambda content: content.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda content: content.encode("utf-16-be"),
    "utf-16-le without a mark": lambda content: content.encode("utf-16-le"),
    "utf-32-be without a mark": lambda content: content.encode("utf-32-be"),
    "utf-32-le without a mark": lambda content: content.encode("utf-32-le"),
    "utf-32": lambda content: content.encode("utf-32"),
    "dos": lambda content: content.encode() + b"\x1a",
}


@pytest.mark.parametrize("saved", SAVINGS.values(), ids=SAVINGS)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    Path("in.json").write_bytes(saved('{\n"é": 0.10000000000000000001\n}\n'))
    assert bytes(requests.read_input("@in.json", as_text=False)).decode() == (
        '{"é":0.10000000000000000001}'
    )
    Path("arcp.toml").write_bytes(saved('# mine\n[tokens]\n"Zoë" = "secret"\n'))
    assert config.load(None, {}) == {"tokens": {"secret": "Zoë"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        ('{\n"a": "é"}'.encode("cp1252"), "line 2: the byte 0xe9"),
        (b'{"a": 1, "a": 2}', "'a' appears twice"),
        (b'{"a": NaN}', "NaN"),
        (b'{"a": 1,\n}', "comma"),
        (b"{ // why\n}", "comments"),
        (b"{}\n{}", "line 2, column 1: more follows"),
        (b'"C:\\data"', "backslash"),
        ("{“a”: 1}".encode(), "curly quote"),
        (b"```json\n{}\n```", "Markdown fence"),
        (b"[" * 100_000, "nested"),
    ],
    ids=range(11),
)
def test_a_file_that_is_not_json_names_the_cause(content, cause):
    Path("in.json").write_bytes(content)
    with pytest.raises(Failure, match=f"in.json.*{re.escape(cause)}"):
        requests.read_input("@in.json", as_text=False)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(90, 90), (0.5, 0.5), ("10m", 600), ("1h 30m", 5400), ("1.5 Hours", 5400), ("500ms", 0.5)],
)
def test_durations(written, seconds):
    assert quantities.duration(written) == seconds


@pytest.mark.parametrize("written", ["", "-1s", "1,5h", "1h30", "10:30", "2 months", "nan", "1 0m"])
def test_a_duration_in_doubt_is_refused(written):
    with pytest.raises(ValueError, match="duration"):
        quantities.duration(written)


def test_shown_text_has_no_controls_and_json_keeps_its_value():
    written = "".join(map(chr, range(0xD800)))
    controls = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
    assert not controls.search(text.safe(written) + text.json(written))
    assert json.loads(text.json([written], indent=True)) == [written]
