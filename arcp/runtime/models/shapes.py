"""Reads JSON whose shape nobody vouches for. What has the wrong type counts as absent."""

from typing import Any

Object = dict[str, Any]

_LARGEST_COUNT = 10**12
_LONGEST_LABEL = 256


def object_of(value: object) -> Object:
    return value if type(value) is dict else {}


def objects_of(value: object) -> list[Object]:
    """The objects in a list. One that stands alone counts as a list of one."""
    if type(value) is list:
        return [item for item in value if type(item) is dict]
    return [value] if type(value) is dict else []


def text_of(value: object) -> str:
    return value if type(value) is str else ""


def label_of(value: object) -> str:
    """A name or an id, if it is fit for a log."""
    fit = type(value) is str and len(value) <= _LONGEST_LABEL and value.isprintable()
    return text_of(value) if fit else ""


def count_of(value: object) -> int:
    if (type(value) is int or type(value) is float) and 0 <= value <= _LARGEST_COUNT:
        return int(value)
    return 0
