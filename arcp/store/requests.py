"""What a rerun needs of a job's submit. This is a stored format."""

from msgspec import Struct


class KeptRequest(Struct, omit_defaults=True, gc=False):
    """What was asked, where the job's spec does not tell. Most jobs need none."""

    pinned: bool = False  # It named the agent's version.
    ttl: float | None = None
    # Without one of these, the job got what was asked. An empty one means that nothing was.
    lease: dict[str, list[str]] | None = None
    max_runtime: float | None = None
    expires_in: float | None = None
    priority: int | None = None
