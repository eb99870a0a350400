"""The credentials that a running job holds."""

import msgspec

from arcp.values import Credential

_SHORTEST_SECRET = 8  # A shorter value may occur in ordinary text by chance.


class HeldCredentials:
    """It also remembers the values that the job held `before`, to keep them out of its log."""

    def __init__(self, current: dict[str, Credential], before: "HeldCredentials | None") -> None:
        self.current = current  # The key of each is the id that revokes it.
        values = (msgspec.json.encode(one.value)[1:-1] for one in current.values())
        secrets = tuple(value for value in values if len(value) >= _SHORTEST_SECRET)
        self._secrets: tuple[bytes, ...] = secrets if before is None else before._secrets + secrets

    @property
    def has_secrets(self) -> bool:
        return bool(self._secrets)

    def redact(self, text: bytes) -> bytes:
        for secret in self._secrets:
            text = text.replace(secret, b"[credential]")
        return text
