"""What every sandbox shows of the machine."""

import glob
import os
import sys

from arcp.runtime.agents.programs import launch

_DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# None of these holds a secret. /etc/ssl and /etc/pki as a whole would, and so would /etc/maven.
_IN_ETC = (
    *("alternatives", "ld.so.cache", "localtime", "os-release", "mime.types", "fonts"),
    *("protocols", "services", "java*", "ca-certificates", "crypto-policies"),
    *("timezone", "debian_version", "manpath.config", "groff", "maven/m2.conf", "maven/logging"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
)
# A venv may be made in a project's own directory, so not all of a prefix is Python's.
_IN_A_PREFIX = ("bin", "lib", "lib64", "include", "ssl", "pyvenv.cfg")
_SOURCES = ("/usr/src", "/usr/local/src", "/usr/local/etc")
_STANDARD = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_PACKAGE = launch.SCRIPT.rsplit(os.sep, 4)[0]


def shown() -> list[str]:
    """The system's programs and libraries, and the runtime's own Python."""
    prefixes = dict.fromkeys((sys.prefix, sys.base_prefix, sys.base_exec_prefix))
    python = [os.path.join(prefix, part) for prefix in prefixes for part in _IN_A_PREFIX]
    settings = [path for name in _IN_ETC for path in glob.glob(f"/etc/{name}")]
    # Where arcp is installed as editable, pytest would otherwise fail to load its plugin.
    python += [sys.executable, _PACKAGE]
    return list(filter(os.path.exists, [*_DIRECTORIES, *settings, *python]))


def search_path() -> str:
    """The runtime's own, as if its venv were activated."""
    entries, scripts = os.get_exec_path(), os.path.dirname(sys.executable)
    return ":".join(entries if scripts in entries else [scripts, *entries])


def covered(start_directory: str) -> list[str]:
    """Container images often keep the app, with its secrets, under /usr."""
    covers = list(filter(os.path.isdir, _SOURCES))
    for prefix in ("/usr/local/", "/usr/"):
        if f"{start_directory}/".startswith(prefix):
            if start_directory[len(prefix) :] not in ("", *_STANDARD):
                covers.append(start_directory)
            break
    return [path for path in covers if os.path.realpath(path) == path]
