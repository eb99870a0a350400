"""The places from which the runtime loads code or finds programs, which no sandbox may write."""

import os
import sys
from functools import lru_cache
from importlib.machinery import all_suffixes

from arcp.runtime.agents.programs.sandbox import trees


def exposed_by(root: str) -> str | None:
    """What a program that writes at and below `root` could change, in words. `None` if nothing."""
    for entry in _real(os.get_exec_path(), only_absolute=True):
        is_a_program = os.path.dirname(root) == entry and not os.path.isdir(root)
        if trees.holds(root, entry) or is_a_program:
            return f"{entry}, which is on its PATH"
    for entry in _real(sys.path):
        if trees.holds(root, entry):
            return f"{entry}, which is on its sys.path as the app's or the current directory may be"
        if trees.holds(entry, root) and _is_importable(entry, root):
            return f"{root}, which it could import from {entry} by its name or its __init__.py"
    loaded = _loaded_below(len(sys.modules)).get(root)
    return loaded and f"{loaded}, which it loads"


def _real(entries: list[str], *, only_absolute: bool = False) -> list[str]:
    return [os.path.realpath(one) for one in entries if not only_absolute or os.path.isabs(one)]


def _is_importable(entry: str, root: str) -> bool:
    """Whether it is a module or a package by its place, or would take the place of one."""
    name = os.path.relpath(root, entry).split("/")[0]
    is_new = not os.path.exists(os.path.join(entry, name, "__init__.py"))
    if is_new and (name in sys.stdlib_module_names or _file_of(sys.modules.get(name))):
        return True
    is_module = root.endswith((*all_suffixes(), ".pth", "/__pycache__"))
    return is_module or os.path.exists(os.path.join(root, "__init__.py"))


def _file_of(module: object) -> str | None:
    """`getattr` would make a lazy module load."""
    try:
        path = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return path if isinstance(path, str) and os.path.isabs(path) else None


@lru_cache(maxsize=1)
def _loaded_below(modules: int) -> dict[str, str]:
    """A loaded file for each path that is or holds one. The count only tells when to look again."""
    files = list(map(os.path.split, filter(None, map(_file_of, sys.modules.copy().values()))))
    real = {directory: os.path.realpath(directory) for directory in {one for one, _ in files}}
    paths = ["/etc/ld.so.preload", *(os.path.join(real[one], name) for one, name in files)]
    return {above: path for path in paths for above in trees.upwards(path)}
