"""Users' values to JSON and back, by their annotations.

Pydantic, attrs and numpy are used only if the user's code has imported them.
"""

from typing import Any

from msgspec import Raw

from arcp import raised
from arcp.errors import ARCPError, InvalidRequest
from arcp.typed.problems import describe
from arcp.typed.reading import decoder
from arcp.typed.schemas import schema
from arcp.typed.writing import (
    Encode,
    encode,
    encode_as_released,
    encode_whole,
    encoder_for,
    outcome_encoder_for,
)

__all__ = [
    "Encode",
    "decode",
    "decoder",
    "encode",
    "encode_as_released",
    "encode_whole",
    "encoder_for",
    "outcome_encoder_for",
    "schema",
]


def decode(data: bytes | Raw, kind: Any, what: str) -> Any:
    """JSON as a `kind`; raises `InvalidRequest` naming `what` and the field that does not fit."""
    read = decoder(kind)
    try:
        return read(data)
    except ARCPError:
        raise
    except Exception as error:
        raise InvalidRequest(f"{what}: {describe(error)}") from error
    except BaseException as error:
        raised.make_ordinary(error, "a validator")
        raise
