"""Finding the `Runtime` that APP names."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from arcp.cli import text
from arcp.cli.exits import Failure
from arcp.runtime.app import Runtime

_GUARD = '; put what a script does under `if __name__ == "__main__":`'


def load(app: str, base: Path) -> Runtime:
    """`app` is `module` or `file.py`, with `:attribute` unless there is only one runtime in it."""
    source, attribute = _split(app)
    try:
        module = _file(path) if (path := file_of(app, base)) else _module(source, base)
    except Failure:
        raise
    except (Exception, SystemExit) as error:
        advice = _GUARD if isinstance(error, SystemExit) else ""
        raise Failure(f"cannot load {source}: {_describe(error)}{advice}") from error
    found = {name: one for name, one in vars(module).items() if isinstance(one, Runtime)}
    if not attribute and len(set(map(id, found.values()))) == 1:
        return next(iter(found.values()))
    if isinstance(runtime := getattr(module, attribute or "runtime", None), Runtime):
        return runtime
    if not found:
        raise Failure(f"{source} has no arcp.Runtime; add `runtime = arcp.Runtime()` at its top")
    if not attribute:
        raise Failure(f"{source} has several runtimes; name one, as {source}:{min(found)}")
    raise Failure(f"{app} is not an arcp.Runtime; {text.suggestion(attribute, found)}")


def file_of(app: str, base: Path) -> Path | None:
    """The file that `app` names, which may not exist. A module's name gives `None`."""
    source, _ = _split(app)
    if not (source.endswith(".py") or "/" in source or "\\" in source):
        return None
    path = base / Path(source).expanduser()
    return path / "__init__.py" if path.is_dir() else path


def _split(app: str) -> tuple[str, str]:
    source, colon, attribute = app.rpartition(":")
    return (source, attribute) if colon and attribute.isidentifier() else (app, "")


def _module(name: str, base: Path) -> ModuleType:
    sys.path.insert(0, str(base))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise Failure(f"no module named {name}; APP is module:attribute or file.py") from None


def _file(path: Path) -> ModuleType:
    if not path.is_file():
        raise Failure(f"{path} does not exist; APP is module:attribute or file.py")
    path = path.resolve()
    # A file in a package is imported from the package's root, so that its relative imports work.
    parts = [] if path.stem == "__init__" else [path.stem]
    root = path.parent
    while (root / "__init__.py").is_file():
        parts, root = [root.name, *parts], root.parent
    sys.path.insert(0, str(root))
    if root != path.parent:
        return importlib.import_module(".".join(parts))
    taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
    spec = importlib.util.spec_from_file_location(f"_app_{path.stem}" if taken else path.stem, path)
    if spec is None or spec.loader is None:
        raise Failure(f"{path} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _describe(error: BaseException) -> str:
    """The exception, and the last place in the app's own code that it passed."""
    if isinstance(error, SyntaxError) and error.lineno and Path(error.filename or "").is_file():
        # Its traceback ends at the import of the file, and its text has no directory.
        return f"{type(error).__name__}: {error.msg} ({error.filename}, line {error.lineno})"
    ours = (str(Path(__file__).parents[2]), sys.base_prefix + "/lib", "<")
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(ours)]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"
