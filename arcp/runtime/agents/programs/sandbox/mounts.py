"""A view as bubblewrap's arguments, with the descriptors that they name."""

import errno
import os
import stat
from contextlib import ExitStack, suppress

from arcp.errors import InternalError, InvalidRequest, PermissionDenied
from arcp.runtime.agents.paths import open_without_links
from arcp.runtime.agents.programs.sandbox import trees
from arcp.runtime.agents.programs.sandbox.view import SCRATCH, Layer, View
from arcp.store.whereabouts import JOURNAL

HOST_NAME = "sandbox"


class Mounts:
    """A path is bound by its descriptor, so that no link can be swapped in after its check."""

    def __init__(self, view: View, scratch_size: int | None, until_started: ExitStack) -> None:
        self.descriptors: list[int] = []
        self._until_started = until_started
        self._scratch = [*(["--size", str(scratch_size)] if scratch_size else []), "--tmpfs"]
        self.arguments = ["--proc", "/proc", "--dev", "/dev", *self._scratch, "/dev/shm"]
        for path, text in _identity().items():
            if view.kind_at(path) is None:
                self.arguments += ["--perms", "0644", "--file", self._holding(text), path]
        layers = view.in_order()
        for path, layer in layers:
            self.arguments += self._mount(path, layer)
        # Under root, a program would own the entries of /proc, whose modes the host shares.
        for path in ["/proc", "/dev", *(path for path, one in layers if one.kind == "empty")]:
            self.arguments += ["--remount-ro", path]

    def _mount(self, path: str, layer: Layer) -> list[str]:
        match layer.kind:
            case "system":
                return ["--ro-bind-try", path, path]
            case "scratch":
                return [*self._scratch, path]
            case "empty":
                return ["--tmpfs", path]
            case "link":
                return ["--symlink", layer.target, path]
            case "hidden":
                if path.endswith(JOURNAL):  # Bubblewrap would make one that SQLite cannot write.
                    with suppress(OSError):
                        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
                return ["--ro-bind", os.devnull, path]
            case kind:
                option = "--bind-fd" if kind == "write" else "--ro-bind-fd"
                return [option, self._opened(path, layer), path]

    def _opened(self, path: str, layer: Layer) -> str:
        grant = layer.grant
        what, details = (path, {}) if grant is None else (grant, grant.details)
        swapped = f"a sandbox cannot mount {what}, since it became a link after it was granted"
        try:
            descriptor = self._keep(_open(path, layer))
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR) and os.path.realpath(path) != path:
                raise PermissionDenied(swapped, details=details) from None
            problem = f"a sandbox cannot mount {what}: {error.strerror}"
            raise InternalError(problem, retryable=False, details=details) from None
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISLNK(mode):
            raise PermissionDenied(swapped, details=details)
        if grant and not (stat.S_ISREG(mode) or (grant.is_tree and stat.S_ISDIR(mode))):
            problem = f"a sandbox cannot mount {what}, since it is not a regular file"
            raise InvalidRequest(problem, details=details)
        return str(descriptor)

    def _holding(self, text: str) -> str:
        reading, writing = os.pipe()
        with open(writing, "wb") as pipe:
            pipe.write(os.fsencode(text))
        return str(self._keep(reading))

    def _keep(self, descriptor: int) -> int:
        self._until_started.callback(os.close, descriptor)
        self.descriptors.append(descriptor)
        return descriptor


def _open(path: str, layer: Layer) -> int:
    try:
        return open_without_links(path, os.O_PATH, lambda _: False)
    except FileNotFoundError:
        if layer.grant is None or not layer.grant.writes:
            raise
    above = next(filter(os.path.exists, trees.upwards(path)))
    if not os.access(above, os.W_OK):
        raise PermissionError(errno.EACCES, f"it is missing, and the runtime may not write {above}")
    if layer.grant.is_tree:  # The closing slash has the directory itself made.
        return open_without_links(f"{path}/", os.O_PATH | os.O_CREAT, lambda _: True)
    return open_without_links(path, os.O_RDONLY | os.O_CREAT, lambda _: True)


def user_name() -> str:
    return "root" if os.getuid() == 0 else HOST_NAME


def _identity() -> dict[str, str]:
    """Programs look up their own user and host, and need to know of no others."""
    name, user, group = user_name(), os.getuid(), os.getgid()
    return {
        "/etc/passwd": f"{name}:x:{user}:{group}:{name}:{SCRATCH}:/bin/sh\n",
        "/etc/group": f"{name}:x:{group}:\n",
        "/etc/hosts": f"127.0.0.1 localhost {HOST_NAME}\n::1 localhost\n",
    }
