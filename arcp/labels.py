"""A job's labels: short texts by which a listing finds it."""

from collections.abc import Mapping

from arcp.errors import InvalidRequest

_MOST = 32
_LONGEST_KEY = 128
_LONGEST_VALUE = 512


def checked(labels: object) -> dict[str, str]:
    """A copy, as plain text. Raises `InvalidRequest` that names the label at fault."""
    if not isinstance(labels, Mapping):
        raise InvalidRequest(f'labels are a dict like {{"order": "A-17"}}, not {labels!r:.80}')
    if len(labels) > _MOST:
        raise InvalidRequest(f"a job takes at most {_MOST} labels, not {len(labels)}")
    return {_key(key): _value(key, value) for key, value in labels.items()}


def _key(key: object) -> str:
    is_text = isinstance(key, str) and key.isprintable() and key == key.strip()
    if not (isinstance(key, str) and is_text and "=" not in key and 0 < _size(key) <= _LONGEST_KEY):
        raise InvalidRequest(
            f"the label {key!r:.80} is no key: that is 1 to {_LONGEST_KEY} bytes of printable "
            "text, with no = and no space at its ends"
        )
    return str.__str__(key)


def _value(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidRequest(f"the label {key!r} must be text, not {value!r:.80}; pass str(value)")
    if "\0" in value or value.encode(errors="replace").decode() != value:
        raise InvalidRequest(f"the label {key!r} holds a NUL or half of a surrogate pair")
    if _size(value) > _LONGEST_VALUE:
        raise InvalidRequest(f"the label {key!r} takes over {_LONGEST_VALUE} bytes")
    return str.__str__(value)


def _size(text: str) -> int:
    return len(text.encode())
