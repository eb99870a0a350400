"""A job's input and lease, from the command line."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from arcp import labels
from arcp import lease as leases
from arcp.cli import text
from arcp.cli.exits import Failure
from arcp.cli.reading import documents
from arcp.errors import InvalidRequest


def read_input(written: str | None, *, as_text: bool) -> Any:
    if written is None:
        return None
    if written == "-" or written.startswith("@"):
        content, name = documents.read(written.removeprefix("@"))
        return content if as_text else documents.parse_json(content, name)
    if as_text:
        return written
    try:
        return documents.parse_json(written, "the input")
    except Failure as failure:
        if os.path.isfile(written):
            raise Failure(f"the input is not JSON; to send that file, write @{written}") from None
        if not written.lstrip().startswith(("{", "[", "'")):
            raise Failure(f"{failure.message}; to send plain text, add --text") from None
        raise


def read_attachments(entries: Sequence[str], input: Any) -> tuple[dict[str | None, Path], Any]:
    """The file for each field, and the input as the object that will take their references.

    The field `None` is the whole input.
    """
    if not entries:
        return {}, input
    if bare := [entry for entry in entries if "=" not in entry]:
        if input is not None or len(entries) > 1:
            raise Failure(
                f"--attach {bare[0]} would be the whole input; for a part, write FIELD={bare[0]}"
            )
        return {None: readable(Path(bare[0]))}, None
    try:
        fields = {} if input is None else msgspec.json.decode(input, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:
        raise Failure("with --attach, the input must be a JSON object") from None
    files: dict[str | None, Path] = {}
    for entry in entries:
        field, _, name = entry.partition("=")
        if not field or not name:
            raise Failure(f"--attach takes FILE or FIELD=FILE, as report=q3.pdf, not {entry!r}")
        if field in files or field in fields:
            raise Failure(f"--attach: the input has {field!r} twice")
        files[field] = readable(Path(name))
    return files, fields


def readable(path: Path) -> Path:
    path = path.expanduser()
    if not path.is_fifo():  # Opening and closing a FIFO would end its writer.
        path.open("rb").close()
    return path


def read_labels(entries: Sequence[str]) -> dict[str, str]:
    """Each entry is `KEY=VALUE`. The value is taken as it is, with any further `=`."""
    found: dict[str, str] = {}
    for entry in entries:
        key, equals, value = entry.partition("=")
        if not equals:
            raise Failure(f"--label takes KEY=VALUE, as order=A-17, not {entry!r:.80}")
        if found.setdefault(key, value) != value:
            raise Failure(f"--label: {key!r:.80} is given twice, and a job has one value for it")
    try:
        return labels.checked(found)
    except InvalidRequest as error:
        raise Failure(f"--label: {error.message}") from None


def read_grants(lease: Sequence[str], budget: Sequence[str]) -> leases.Lease:
    """What `--lease` and `--budget` ask for together."""
    return leases.request(read_lease(lease), ["".join(one.split()) for one in budget] or None)


def read_lease(entries: Sequence[str]) -> leases.Lease:
    """Each entry is `NAMESPACE=GLOB`, or `@FILE` for a JSON object of them."""
    lease: leases.Lease = {}
    for entry in entries:
        if entry.startswith("@"):
            content, origin = documents.read(entry[1:])
            part = msgspec.json.decode(documents.parse_json(content, origin))
        else:
            namespace, _, pattern = (side.strip() for side in entry.partition("="))
            if not pattern:
                raise Failure(f"--lease takes NS=GLOB, as 'fs.read=/data/**', not {entry!r}")
            if namespace.startswith("fs."):
                pattern = os.path.expanduser(pattern)  # A shell does not expand ~ after "=".
            origin, part = "--lease", {namespace: pattern}
        for namespace, patterns in _checked(part, origin).items():
            lease.setdefault(namespace, []).extend(pattern.strip() for pattern in patterns)
    return lease


def _checked(lease: Any, origin: str) -> leases.Lease:
    if isinstance(lease, dict):
        for namespace in lease:
            if namespace not in leases.NAMESPACES and not namespace.startswith("x-"):
                advice = text.suggestion(namespace, leases.NAMESPACES)
                raise Failure(f"{origin}: unknown lease namespace {namespace!r}; {advice}")
    try:
        return leases.check(lease)
    except InvalidRequest as error:
        raise Failure(f"{origin}: {error.message}") from None
