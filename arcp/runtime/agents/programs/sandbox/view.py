"""What a sandbox shows at each path. Working it out changes nothing on the disk."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from arcp.errors import InternalError, PermissionDenied
from arcp.lease import Lease
from arcp.runtime.agents.programs.sandbox import leased, own_code, system, trees
from arcp.runtime.agents.programs.sandbox.leased import Grant
from arcp.runtime.rules import links
from arcp.store.whereabouts import JOURNAL

SCRATCH = "/tmp"

Kind = Literal["system", "read", "write", "scratch", "empty", "hidden", "link"]
_OF_THE_HOST = ("system", "read", "write")


@dataclass(frozen=True, slots=True)
class Layer:
    kind: Kind
    grant: Grant | None = None  # The lease asks for it.
    target: str = ""  # A link leads there.


class View:
    """A deeper layer lies over those that hold it."""

    def __init__(
        self, lease: Lease, read: Iterable[str], hidden: Sequence[str], start_directory: str
    ) -> None:
        self._layers = {SCRATCH: Layer("scratch")}
        grants, installed = leased.grants(lease), system.shown()
        read = [os.path.join(start_directory or "/", path) for path in read]
        self._show_system(installed, system.covered(start_directory))
        for grant in grants:
            if grant.writes and (code := self._code_exposed_by(grant.path)):
                raise PermissionDenied(
                    f"a sandbox cannot mount {grant}, since the program could change code that "
                    f"the runtime runs: {code}; keep the two apart",
                    details=grant.details,
                )
        asked = [(self._checked(path), Layer("read")) for path in read]
        asked += [(one.path, Layer("write" if one.writes else "read", one)) for one in grants]
        for path, layer in sorted(asked, key=lambda pair: len(pair[0])):
            self._show(path, layer)
        self._hide(hidden)
        self._pin_directories()
        for path in [*installed, *read]:
            for link, target in links.leading_to(path).items():
                if self.kind_at(link) not in _OF_THE_HOST:
                    self._layers[link] = Layer("link", target=target)
        if not self.has_directory("/var/tmp"):
            self._layers["/var/tmp"] = Layer("link", target=SCRATCH)
        self._fence_scratch()

    def in_order(self) -> list[tuple[str, Layer]]:
        return sorted(self._layers.items(), key=lambda pair: pair[0].split("/"))

    def kind_at(self, path: str) -> Kind | None:
        root = trees.nearest(path, self._layers)
        return None if root is None else self._layers[root].kind

    def has_file(self, path: str) -> bool:
        return os.path.isfile(path) and self.kind_at(os.path.realpath(path)) in _OF_THE_HOST

    def has_directory(self, path: str) -> bool:
        """Those on the way to a layer exist too, with nothing else in them."""
        leads_on = any(trees.holds(path, root) for root in self._layers)
        return leads_on or self.kind_at(path) in _OF_THE_HOST

    def _show_system(self, installed: list[str], covers: list[str]) -> None:
        wanted = [(os.path.realpath(path), Layer("system")) for path in installed]
        wanted += [(path, Layer("empty")) for path in covers]
        for path, layer in sorted(wanted, key=lambda pair: len(pair[0])):
            if (self.kind_at(path) == "system") == (layer.kind == "empty"):
                self._layers[path] = layer

    def _code_exposed_by(self, root: str) -> str | None:
        is_in_system = self.kind_at(root) == "system"
        for path, layer in self._layers.items():
            is_within = is_in_system and trees.holds(path, root)
            if layer.kind == "system" and (is_within or trees.holds(root, path)):
                return f"{path}, which is part of the system or of its Python"
        return own_code.exposed_by(root)

    def _checked(self, path: str) -> str:
        """The real path of one that a sandbox's `read` names."""
        real, problem = os.path.realpath(path), None
        if not os.path.exists(real):
            problem = "it does not exist"
        elif leased.reaches_the_kernel(real):
            problem = "it reaches /proc, /dev or /sys"
        for link in links.leading_to(path):
            directory = os.path.dirname(link)
            is_ours = os.access(directory, os.W_OK) or os.stat(directory).st_uid == os.getuid()
            if is_ours and not self._code_exposed_by(directory):
                problem = f"a job could have made the link {link}; if you mean {real}, name that"
        if problem is not None:
            raise InternalError(f"a sandbox cannot read {path}: {problem}", retryable=False)
        return real

    def _show(self, path: str, layer: Layer) -> None:
        """Those that hold `path` have come already, and a lease's comes after the operator's."""
        if layer.kind == "write" or (self.kind_at(path) != "read" and os.path.lexists(path)):
            self._cover(path, layer)

    def _cover(self, path: str, layer: Layer) -> None:
        for inner in [other for other in self._layers if trees.holds(path, other)]:
            del self._layers[inner]
        self._layers[path] = layer

    def _hide(self, files: Sequence[str]) -> None:
        """A directory that has only the store looks empty, which troubles no tool, such as git."""
        directory, name = os.path.split(files[0] if files else "")
        is_shown = bool(files) and self.kind_at(directory) in _OF_THE_HOST
        if is_shown and directory not in self._layers and _holds_only(directory, name):
            self._cover(directory, Layer("empty"))
        for path in files:
            there = self.kind_at(path)
            could_be_planted = there == "write" and path.endswith(JOURNAL)
            if there in _OF_THE_HOST and (os.path.exists(path) or could_be_planted):
                self._layers[path] = Layer("hidden")

    def _pin_directories(self) -> None:
        """A mount point cannot be renamed, so no program can move a layer's files from under it."""
        for path in list(self._layers):
            for directory in trees.upwards(os.path.dirname(path)):
                if self.kind_at(directory) == "write":
                    self._layers.setdefault(directory, Layer("write"))

    def _fence_scratch(self) -> None:
        """A write beside a mount must fail, and not go to memory unnoticed."""
        for path in list(self._layers):
            top = "/".join(path.split("/")[:3])
            if top != path and self.kind_at(top) == "scratch":
                self._layers[top] = Layer("empty")


def _holds_only(directory: str, prefix: str) -> bool:
    try:
        return all(name.startswith(prefix) for name in os.listdir(directory))
    except OSError:
        return False
