"""Finding the project's files as a server imports them, so that no other file is watched."""

import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from arcp.cli.hosting.reloading.stamps import Stamp, stamp

_ARCP = Path(__file__).parents[3]
_LIBRARIES = (Path(sysconfig.get_path("stdlib")), _ARCP)
_PACKAGE_DIRECTORIES = {"site-packages", "dist-packages"}


class Sources:
    """It tells `report` of each file before Python reads it, so also of one with an error."""

    def __init__(self, report: Callable[[str, Stamp], object]) -> None:
        self._report = report
        self._files: set[str] = set()
        self._absent: set[str] = set()
        self._search_path: set[str] | None = None  # It is known once the app has loaded.

    def add(self, file: str | Path) -> None:
        if (path := os.path.abspath(file)) not in self._files:
            self._files.add(path)
            self._report(path, stamp(path))

    def follow_imports(self) -> None:
        cached_code = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            path = loader.get_filename(fullname)
            if not _in_project(path):
                return cached_code(loader, fullname)
            if self._search_path is None or self._imported_by_app(fullname, path):
                self.add(path)
            # Cached bytecode goes by size and whole seconds, so it can hide a quick edit.
            return loader.source_to_code(loader.get_data(path), path)

        # A finder would not see a module that is loaded by its path, as the app's file is.
        SourceFileLoader.get_code = get_code  # type: ignore[assignment]
        sys.meta_path.append(self)

    def app_loaded(self) -> None:
        self._search_path = set(map(os.path.abspath, sys.path))

    def app_failed(self) -> None:
        """The cure may be a module that is not written yet."""
        for path in self._absent - self._files:
            self._report(path, None)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """As the last of the finders, this is asked only for a module that none has found."""
        if self._search_path is None:
            for directory in filter(_in_project, sys.path if path is None else path):
                stem = os.path.abspath(os.path.join(directory, name.rpartition(".")[2]))
                places = f"{stem}.py", os.path.join(stem, "__init__.py")
                self._absent.update(place for place in places if stamp(place) is None)

    def _imported_by_app(self, name: str, path: str) -> bool:
        """Whether an `import` statement of the app finds the module on the app's own search path.

        Agents load the code that they have written in other ways.
        """
        file = Path(os.path.abspath(path))
        frame = inspect.currentframe()
        while frame is not None and frame.f_code.co_filename == __file__:
            frame = frame.f_back
        callers = set()
        while frame is not None and frame.f_code.co_filename.startswith("<frozen importlib"):
            callers.add(frame.f_code.co_name)
            frame = frame.f_back
        if frame is None or "_find_and_load" not in callers:
            return False
        added = set(map(os.path.abspath, sys.path)) - (self._search_path or set())
        root = file.parents[: name.count(".") + (file.stem == "__init__") + 1][-1]
        return os.path.abspath(frame.f_code.co_filename) in self._files and str(root) not in added


def _in_project(path: str) -> bool:
    place = Path(os.path.abspath(path))
    installed = _PACKAGE_DIRECTORIES.intersection(place.parts)
    return not (installed or any(map(place.is_relative_to, _LIBRARIES)))
