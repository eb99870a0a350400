"""A host's name: the ASCII form that a name service is asked for, and whether it is loopback."""

import ipaddress
import re
import stringprep
import unicodedata

_LONGEST_HOST = 253
_LONGEST_LABEL = 63
_JOINERS = "\u200c\u200d"
_PUNCTUATION = re.compile(r"[^a-z0-9_\x80-\U0010ffff-]")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def ascii_host(host: str) -> str:
    """As httpx and browsers spell it, by IDNA 2008. Raises `ValueError`.

    The standard library's codec is of IDNA 2003, which drops joiners and respells ß and the final
    sigma, and so names a host that may belong to someone else.
    """
    # The lengths come first, since Punycode's time grows with the square of a label's.
    _check_lengths([host], _LONGEST_HOST + len("."))
    labels = (host.lower() if host.isascii() else _plain(host)).split(".")
    _check_lengths(labels, _LONGEST_LABEL)
    if "" in labels[:-1]:
        raise ValueError("a host has a name before each dot")
    encoded = [label if label.isascii() else _punycode(label) for label in labels]
    _check_lengths(encoded, _LONGEST_LABEL)
    return ".".join(encoded)


def _check_lengths(parts: list[str], longest: int) -> None:
    if max(map(len, parts)) > longest or sum(map(len, parts)) > _LONGEST_HOST + len("."):
        raise ValueError(
            f"a host has a fixed limit of {_LONGEST_HOST} characters, and "
            f"{_LONGEST_LABEL} between two dots"
        )


def _plain(host: str) -> str:
    """In lower case, without invisible characters, and with ordinary letters for styled ones."""
    visible = "".join(c for c in host.lower() if c in _JOINERS or not stringprep.in_table_b1(c))
    plain = unicodedata.normalize("NFKC", visible).lower().replace("\u3002", ".")
    if any(plain.count(mark) > host.count(mark) for mark in "*/\\:@?#"):
        raise ValueError("a host cannot have a character that stands for punctuation")
    return plain


def _punycode(label: str) -> str:
    if _PUNCTUATION.search(label):
        # Punycode moves letters about, so a wildcard among them would match unrelated names.
        raise ValueError("between two dots, a name beyond ASCII cannot have a * or punctuation")
    return "xn--" + label.encode("punycode").decode()
