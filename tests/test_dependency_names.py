"""We use only what our dependencies and the standard library offer as public.

A test cannot read documentation. It can see a leading underscore, and a name that a module leaves
out of its `__all__`.
"""

import ast
import pkgutil
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
OURS = ("arcp", "arcp_conformance")
# Each is in its library's documentation, though the rules here would refuse it.
DOCUMENTED = {
    "asyncio.TaskGroup",
    "asyncio.subprocess.PIPE",
    "asyncio.subprocess.Process",
    "hashlib.scrypt",
    "os.PathLike",
    "os._exit",
    "os.supports_dir_fd",
    "sys._current_frames",
}
# Each is exported, but in no documentation.
UNDOCUMENTED = {
    "codecs.utf_8_decode",
    "prometheus_client.exposition.choose_encoder",
    "rich.constrain.Constrain",
    "sqlite3.adapters",
}


def foreign_names(source):
    """The dotted names that `source` imports from others, and those it reaches through them."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                imported[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                imported[alias.asname or alias.name] = f"{node.module}.{alias.name}"
    names = set(imported.values())
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, *rest = ast.unparse(node).split(".")
            if first in imported and all(part.isidentifier() for part in rest):
                names.add(".".join([imported[first], *rest]))
    return {name for name in names if name.partition(".")[0] not in OURS}


def is_public(name):
    if name in DOCUMENTED or name in UNDOCUMENTED:
        return name in DOCUMENTED
    if any(part.startswith("_") and not part.endswith("__") for part in name.split(".")):
        return False
    home, _, last = name.rpartition(".")
    try:
        value = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):  # It belongs to another platform.
        return True
    if isinstance(value, ModuleType):
        return True
    return last in getattr(pkgutil.resolve_name(home), "__all__", [last])


def test_every_foreign_name_is_public():
    files = [*(ROOT / "arcp").rglob("*.py"), *(ROOT / "conformance/arcp_conformance").rglob("*.py")]
    names = {name: file for file in files for name in foreign_names(file.read_text("utf-8"))}
    assert "websockets.server.ServerProtocol" in names
    assert not {name: str(file) for name, file in names.items() if not is_public(name)}


@pytest.mark.parametrize(
    "source",
    [
        "from websockets.frames import apply_mask",
        "from websockets import protocol as p; p.OPEN",
        "import threading; threading._register_atexit(print)",
        "import json; json.detect_encoding(b'')",
        "import sqlite3; sqlite3.adapters.clear()",
    ],
)
def test_the_check_notices(source):
    assert not all(map(is_public, foreign_names(source)))
