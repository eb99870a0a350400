"""What a rerun needs of a job's submit. This is a stored format."""

from msgspec import Struct


class KeptRequest(Struct, omit_defaults=True, gc=False):
    """It has only what the job's spec does not tell."""
