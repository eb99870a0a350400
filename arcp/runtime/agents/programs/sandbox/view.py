"""What a sandbox shows at each path. Working it out changes nothing on the disk."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from arcp.errors import InternalError, PermissionDenied
from arcp.lease import Lease
from arcp.runtime.agents.programs.sandbox import leased, system, trees
from arcp.runtime.agents.programs.sandbox.leased import Grant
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
        self, lease: Lease, read: Iterable[str], hidden: Iterable[str], start_directory: str
    ) -> None:
        self._layers = {SCRATCH: Layer("scratch")}
        grants, installed = leased.grants(lease), system.shown()
        read = [os.path.join(start_directory or "/", path) for path in read]
        self._show_system(installed, system.covered(start_directory))
        writable = {grant.path for grant in grants if grant.writes}
        for grant in grants:
            self._require_harmless(grant)
        asked = [(_checked(path, writable), Layer("read")) for path in read]
        asked += [(one.path, Layer("write" if one.writes else "read", one)) for one in grants]
        for path, layer in sorted(asked, key=lambda pair: len(pair[0])):
            self._show(path, layer)
        for path in hidden:
            self._hide(path)
        for path in [*installed, *read]:
            for link, target in trees.links_to(path).items():
                if self.kind_at(link) not in _OF_THE_HOST:
                    self._layers[link] = Layer("link", target=target)
        self._fence_scratch()

    def in_order(self) -> list[tuple[str, Layer]]:
        return sorted(self._layers.items(), key=lambda pair: pair[0].split("/"))

    def kind_at(self, path: str) -> Kind | None:
        root = trees.nearest(path, self._layers)
        return None if root is None else self._layers[root].kind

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

    def _require_harmless(self, grant: Grant) -> None:
        if not grant.writes:
            return
        of_system = (path for path, layer in self._layers.items() if layer.kind == "system")
        held = next((path for path in of_system if trees.holds(grant.path, path)), None)
        within = grant.path if self.kind_at(grant.path) == "system" else None
        if code := within or held or system.run_by_the_runtime(grant.path):
            raise PermissionDenied(
                f"a sandbox cannot mount {grant}, since the program could change code that the "
                f"runtime runs, in {code}; lease a directory that holds none",
                details=grant.details,
            )

    def _show(self, path: str, layer: Layer) -> None:
        there = self.kind_at(path)
        if there == "write" or (layer.kind == "read" and not os.path.lexists(path)):
            return
        if layer.kind == "write" or there != "read":
            for inner in [other for other in self._layers if trees.holds(path, other)]:
                del self._layers[inner]
            self._layers[path] = layer

    def _hide(self, path: str) -> None:
        there = self.kind_at(path)
        could_be_planted = there == "write" and path.endswith(JOURNAL)
        if there in _OF_THE_HOST and (os.path.exists(path) or could_be_planted):
            self._layers[path] = Layer("hidden")
            # A mount point cannot be renamed, so no program moves the store to where it would show.
            for directory in trees.upwards(os.path.dirname(path)):
                if self.kind_at(directory) == "write":
                    self._layers.setdefault(directory, Layer("write"))

    def _fence_scratch(self) -> None:
        """A write beside a mount must fail, and not go to memory unnoticed."""
        for path in list(self._layers):
            top = "/".join(path.split("/")[:3])
            if top != path and self.kind_at(top) == "scratch":
                self._layers[top] = Layer("empty")


def _checked(path: str, writable: set[str]) -> str:
    """The real path of one that a sandbox's `read` names."""
    real, problem = os.path.realpath(path), None
    if not os.path.exists(real):
        problem = "it does not exist"
    elif leased.reaches_the_kernel(real):
        problem = "it reaches /proc, /dev or /sys"
    elif trees.nearest(real, writable) is None:
        for link in trees.links_to(path):
            if trees.nearest(link, writable) is not None:
                problem = f"it leads through the link {link}, which the lease lets a program change"
    if problem is not None:
        raise InternalError(f"a sandbox cannot read {path}: {problem}", retryable=False)
    return real
