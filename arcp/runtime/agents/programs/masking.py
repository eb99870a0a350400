"""A program's output without its job's key."""

from collections.abc import Awaitable, Callable

Read = Callable[[], Awaitable[bytes]]  # It gives nothing at the end.


def masked(read: Read, key: bytes, redact: Callable[[bytes], bytes]) -> Read:
    """`read`, with what may be the start of `key` held back until the next read tells."""
    held, ended = b"", False

    async def read_masked() -> bytes:
        nonlocal held, ended
        while not ended:
            data = await read()
            if not data:
                ended = True
                return held
            data = redact(held + data)
            cut = _start_of_part(data, key)
            held = data[cut:]
            if cut:
                return data[:cut]
        return b""

    return read_masked


def _start_of_part(data: bytes, key: bytes) -> int:
    starts = range(max(0, len(data) - len(key) + 1), len(data))
    return next((at for at in starts if key.startswith(data[at:])), len(data))
