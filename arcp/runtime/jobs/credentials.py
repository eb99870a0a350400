"""The credentials that a running job holds."""

import re

import msgspec

from arcp.values import Credential

_SHORTEST_SECRET = 8  # A shorter value may occur in ordinary text by chance.
_MASK = b"[credential]"
_OPEN_ESCAPE = re.compile(rb"\\(?:u\w{0,3})?\Z")
_LONGEST_OPEN_ESCAPE = len(r"\u000")


class HeldCredentials:
    """It also remembers the values that the job held `before`, to keep them out of its log."""

    def __init__(self, current: dict[str, Credential], before: "HeldCredentials | None") -> None:
        self.current = current  # The key of each is the id that revokes it.
        # Each value stands here as in JSON, and then as it is if that differs.
        self._secrets: dict[bytes, None] = {} if before is None else dict(before._secrets)
        for one in current.values():
            self.hide(one.value)

    def hide(self, value: str) -> None:
        if len(escaped := msgspec.json.encode(value)[1:-1]) >= _SHORTEST_SECRET:
            # A thread may be reading the old dictionary.
            self._secrets = self._secrets | dict.fromkeys((escaped, str(value).encode()))

    @property
    def has_secrets(self) -> bool:
        return bool(self._secrets)

    def redact(self, text: bytes) -> bytes:
        for secret in self._secrets:
            text = text.replace(secret, _MASK)
        return text

    def redact_json(self, data: bytes) -> bytes:
        for secret in self._secrets:
            if secret in data:
                data = _masked_json(data, secret)
        return data


def _masked_json(data: bytes, secret: bytes) -> bytes:
    """A mask within a number or an escape would leave JSON that nobody can read."""
    # Here each quote starts or ends a string, and each backslash starts an escape.
    plain = data.replace(b"\\\\", b"\\_").replace(b'\\"', b"\\_")

    def is_text(start: int, end: int) -> bool:
        return plain.find(b'"', start, end) < 0 and not any(
            _OPEN_ESCAPE.search(plain, max(0, at - _LONGEST_OPEN_ESCAPE), at) for at in (start, end)
        )

    def is_number(start: int, end: int) -> bool:
        around = data[max(0, start - 1) : start] + data[end : end + 1]
        return secret.isdigit() and not around.strip(b"[],:} \t\r\n")

    kept: list[bytes] = []
    kept_to = counted_to = quotes = 0
    start = data.find(secret)
    while start >= 0:
        end = start + len(secret)
        quotes += plain.count(b'"', counted_to, start)
        counted_to = start
        if quotes % 2:
            mask, is_whole = _MASK, is_text(start, end)
        else:
            mask, is_whole = b'"%b"' % _MASK, is_number(start, end)
        if is_whole:
            kept += data[kept_to:start], mask
            kept_to = end
        start = data.find(secret, max(kept_to, start + 1))
    return b"".join([*kept, data[kept_to:]])
