"""What counts as a secret, and how to show a text that may hold one."""

import re
import weakref
from collections.abc import Iterable, Mapping
from urllib.parse import unquote, unquote_plus

_MASK = "***"
_SECRET_NAME = re.compile(r"(?i)auth|token|key|secret|cookie|pass|pwd|credential|sig")
_LOOKALIKE = re.compile(r"(?i)author(?!i[sz])|max.?tokens|tokenizer|keyword|design|assign")
_WORD = re.compile(r"[A-Z]?[a-z]{1,12}|[a-z]?\d{1,4}")
_PLAIN_HEADERS = ("accept", "content-type", "user-agent", "origin", "referer", "host")
_PADDING = " \t\r\n\v\f\0\x1a\u00a0\u200b\ufeff"  # Editors and the clipboard add these.
_REFERENCE = re.compile(r"\$\{.+\}|\$\(\w+\)|\{\{.+\}\}|\$[A-Z]+_[A-Z0-9_]+|%[A-Z_][A-Z0-9_]+%")

UNMISTAKABLE = 16  # A secret of this length is in no other text by chance.


class Secrets:
    """The values that a part of a runtime keeps from programs. It has them as its `_secrets`."""

    def __init__(self, values: Iterable[str | bytes | None] = ()) -> None:
        self.values = frozenset(as_text(value) for value in values if value)
        _in_use.add(self)


_in_use: weakref.WeakSet[Secrets] = weakref.WeakSet()


def held_by(part: object) -> frozenset[str]:
    """The secrets of `part`. One that declares none is the app's, and may wrap any that does."""
    if part is None:
        return frozenset()
    if isinstance(secrets := getattr(part, "_secrets", None), Secrets):
        return secrets.values
    return frozenset(value for secrets in list(_in_use) for value in secrets.values)


def names_a_secret(name: str) -> bool:
    """Whether a variable, header or parameter of this name is likely to hold one."""
    return _SECRET_NAME.search(_LOOKALIKE.sub("-", name)) is not None


def is_unexpanded(text: str) -> bool:
    """Whether `text` is a reference like `${NAME}`, which anyone could guess."""
    return _REFERENCE.fullmatch(text.strip()) is not None


def as_text(secret: str | bytes) -> str:
    return secret if isinstance(secret, str) else secret.decode(errors="surrogateescape")


def trimmed(text: str) -> str:
    return text.strip(_PADDING).strip()


def bare_token(text: str) -> str:
    """A token without the line end, byte order mark or `Bearer ` that it was saved with."""
    token = trimmed(re.sub(r"(?i)\Abearer\s", "", text.lstrip(_PADDING)))
    return token.replace("\r\n", "\n")  # A long one from `openssl rand -base64` has two lines.


def password_of(url: str) -> str:
    """As it is written, or empty."""
    user_info = re.match(r"\s*(?:[\w+.:-]+://)?[^:/?]*:(?!//)([^?]*)@", url)
    found = user_info or re.search(r"[?&]password=([^&]+)", url)
    return found[1] if found else ""


def in_url(url: str) -> set[str]:
    """The password of `url` and its secret parameters, as written and decoded."""
    found = [password_of(url)]
    for name, value in re.findall(r"[?&]([^=&?]+)=([^&#]+)", url.strip()):
        if names_a_secret(name) and name not in ("passfile", "sslkey"):  # These name files.
            found.append(value)
    return {form for one in found for form in (one, unquote(one), unquote_plus(one)) if form}


def in_request(url: str, headers: Mapping[str, str] | None = None) -> set[str]:
    """The secrets that a request to `url` uses, with the password of the environment's proxy."""
    found = in_url(url)
    for name, value in (headers or {}).items():
        is_long = len(value) >= UNMISTAKABLE and name.lower() not in _PLAIN_HEADERS
        is_words = all(map(_WORD.fullmatch, re.findall(r"[^\W_]+", value)))
        if (is_long and not is_words) or names_a_secret(name):
            found |= {value.strip(), value.strip().rpartition(" ")[2]}  # A scheme may come first.
    return found | in_url(proxy_for(url))


def proxy_for(url: str) -> str:
    """The environment's proxy for `url`, or empty."""
    from urllib.request import getproxies  # A client need not wait for this import.

    proxies = getproxies()
    scheme, _, rest = masked(url).strip().lower().partition("://")
    place = re.split("[/?#]", rest.removeprefix(f"{_MASK}@"))[0]
    names = (f".{place}", "." + re.sub(r":\d+\Z|[\[\]]", "", place))  # With its port, and without.
    for exempt in re.findall(r"[^\s,]+", proxies.get("no", "").lower()):
        if exempt == "*" or any(name.endswith("." + exempt.lstrip(".")) for name in names):
            return ""
    return proxies.get(scheme) or proxies.get("all", "")


def masked(url: object) -> str:
    """`url` for a message, without its user info, query or fragment. It need not be well formed."""
    text = str(url)
    scheme = found[0] if (found := re.match(r"\s*[\w+.:-]+://", text)) else ""
    # A password may hold any character, so the user info runs to the last at sign.
    user_info, at, rest = text.removeprefix(scheme).rpartition("@")
    if scheme and re.match(r"[\w.-]*/", user_info):  # With no colon before it, that is a path.
        user_info, at, rest = "", "", text.removeprefix(scheme)
    if "=" in user_info and (not scheme or re.search(r"[?#;]", user_info)):
        return scheme + _MASK  # The at sign may be in a parameter's value.
    place = re.sub(r"(?s)([?#;=]).+", rf"\1{_MASK}", rest)
    return f"{scheme}{_MASK}@{place}" if at else scheme + place


def with_masked_urls(text: str) -> str:
    return re.sub(r"""://[^\s"'<>]+""", lambda found: masked(f"x{found[0]}")[1:], text)


def without_passwords(text: str, urls: Iterable[str]) -> str:
    """`text` without the secrets of `urls`, which it may quote as they are, escaped or as paths."""
    for url in urls:
        secrets = {f":{one}@": f":{_MASK}@" for one in re.findall(r"(?s)://[^:/]*:(.+)@", url)}
        values = {*in_url(url), *re.findall(r"(?i)password=(\S+)", url)}
        secrets |= {f"={one}": f"={_MASK}" for one in sorted(values, key=len, reverse=True)}
        for secret, mask in secrets.items():
            # Escaping adds backslashes, and a path loses a doubled slash.
            characters = map(re.escape, re.findall(r"[^\\/]", secret))
            text = re.sub(r"[\\/]*".join(characters), mask, text)
    return text
