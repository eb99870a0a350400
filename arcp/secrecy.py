"""What counts as a secret, and how to show a text that may hold one."""

import re

_MASK = "***"


def masked(url: object) -> str:
    """`url` for a message, without its user info, query or fragment. It need not be well formed."""
    text = str(url)
    scheme = found[0] if (found := re.match(r"\s*[\w+.:-]+://", text)) else ""
    # A password may hold any character, so the user info runs to the last at sign.
    user_info, at, rest = text.removeprefix(scheme).rpartition("@")
    if "=" in user_info and (not scheme or re.search(r"[?#;]", user_info)):
        return scheme + _MASK  # The at sign may be in a parameter's value.
    place = re.sub(r"(?s)([?#;=]).+", rf"\1{_MASK}", rest)
    return f"{scheme}{_MASK}@{place}" if at else scheme + place
