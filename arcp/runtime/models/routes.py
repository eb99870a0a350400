"""Where each model is served, with which key and at what price."""

import dataclasses
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import Literal, NoReturn, get_args
from urllib.parse import urlsplit

from arcp import globs, lease, secrecy
from arcp.errors import InvalidRequest
from arcp.hosts import ascii_host, is_loopback

logger = logging.getLogger("arcp.runtime")

Api = Literal["openai", "anthropic"]
Amount = Decimal | float | str

APIS: tuple[Api, ...] = get_args(Api)

_EXAMPLES = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
# This is what each API's client adds to its base URL.
_ADDED_PATH = {
    "openai": re.compile(r"/(chat/completions|completions|responses|embeddings)\Z"),
    "anthropic": re.compile(r"(/v1/messages|/v1|/messages)\Z"),
}
_NOT_IN_A_URL = re.compile(r"[\s\x00-\x1f\x7f\\#]")
# Servers that take no key tell their users to give these, which are also in paths and names.
_PLACEHOLDERS = ("dummy", "empty", "lm-studio", "local", "none", "not-needed", "ollama", "unused")
_SHORTEST_MASKED = 6
_MASK = b"***"
_LOWEST_LIKELY_PRICE = Decimal("0.001")


@dataclasses.dataclass(frozen=True, init=False)
class Price:
    """What a model costs, in USD for a million tokens. A float counts as it prints.

    `cached_input` is for tokens read from the provider's cache, and `cache_write` for those
    written to it. Without them, such tokens cost as much as `input`.
    """

    input: Decimal
    output: Decimal
    cached_input: Decimal | None
    cache_write: Decimal | None

    def __init__(
        self,
        *,
        input: Amount,
        output: Amount,
        cached_input: Amount | None = None,
        cache_write: Amount | None = None,
    ) -> None:
        for name, amount in (("input", input), ("output", output)):
            object.__setattr__(self, name, _amount(name, amount))
        for name, optional in (("cached_input", cached_input), ("cache_write", cache_write)):
            object.__setattr__(self, name, None if optional is None else _amount(name, optional))


@dataclasses.dataclass(frozen=True)
class Route:
    """Making one checks and tidies its fields: the path of `base_url` never ends in a slash."""

    pattern: str
    api: Api
    base_url: str
    api_key: str | None = dataclasses.field(default=None, repr=False)
    price: Price | None = None
    log_content: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "pattern", _pattern(self.pattern))
        if self.api not in APIS:
            raise InvalidRequest(
                f'api must be "openai" or "anthropic", not {self.api!r:.20}; '
                'a server that is compatible with OpenAI\'s API is "openai"'
            )
        object.__setattr__(self, "base_url", _base_url(self.base_url, self.api))
        object.__setattr__(self, "api_key", _key(self.api_key))
        if not isinstance(self.price, Price | None):
            raise InvalidRequest(
                'price must be like arcp.Price(input="0.10", output="0.40"), '
                f"not {type(self.price).__name__}"
            )
        if not isinstance(self.log_content, bool):
            raise InvalidRequest(f"log_content must be True or False, not {self.log_content!r:.20}")

    @property
    def secret(self) -> str | None:
        """The key, unless it is a placeholder."""
        return None if (self.api_key or "").lower() in _PLACEHOLDERS else self.api_key

    def redact(self, data: bytes) -> bytes:
        """`data` without the key."""
        for form in self._forms_of_key:
            data = data.replace(form, _MASK)
        return data

    @cached_property
    def _forms_of_key(self) -> list[bytes]:
        """A key that is a mere word may be in any text, and so has none."""
        key = self.secret or ""
        if len(key) < (secrecy.UNMISTAKABLE if key.isalpha() else _SHORTEST_MASKED):
            return []
        in_json = json.dumps(key)[1:-1]
        return [
            form.encode() for form in dict.fromkeys((in_json.replace("/", "\\/"), in_json, key))
        ]


class Routes:
    """A runtime's routes. The first that matches a model serves it."""

    def __init__(self, routes: Iterable[Route] = ()) -> None:
        self._routes = list(routes)

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes)

    def __len__(self) -> int:
        return len(self._routes)

    def add(self, route: Route) -> None:
        if route in self._routes:
            return
        for earlier in self.of(route.api):
            if globs.any_covers([earlier.pattern], route.pattern, globs.Effort()):
                logger.warning(
                    "the route for %r is never used, since the one for %r comes before it",
                    route.pattern,
                    earlier.pattern,
                )
                break
        place = urlsplit(route.base_url)
        if route.secret and place.scheme == "http" and not is_loopback(place.hostname):
            logger.warning("a model's key goes to %s unencrypted; use https://", place.netloc)
        if route.price and 0 < max(route.price.input, route.price.output) < _LOWEST_LIKELY_PRICE:
            logger.warning(
                "the price of %r looks like that of one token; give that of a million",
                route.pattern,
            )
        self._routes.append(route)

    def put_first(self, others: "Routes") -> None:
        self._routes[:0] = others

    def find(self, api: Api, model: str) -> Route | None:
        return next((one for one in self.of(api) if globs.matches(one.pattern, model)), None)

    def of(self, api: Api) -> list[Route]:
        return [route for route in self._routes if route.api == api]

    def redirected(self, base_urls: Mapping[Api, str]) -> "Routes":
        """Routes that lead only to `base_urls`, with these patterns and prices and with no key."""
        if not isinstance(base_urls, Mapping):
            raise InvalidRequest('models maps an API to a base URL, as {"openai": url}')
        routes = Routes()
        for api, url in base_urls.items():
            for route in self.of(api) or [Route("**", api, url)]:
                routes._routes.append(dataclasses.replace(route, base_url=url, api_key=None))
        return routes


def _amount(name: str, amount: object) -> Decimal:
    try:
        return lease.cost(amount)
    except InvalidRequest:
        raise InvalidRequest(
            f"a price's {name} is the USD for a million tokens, as a number of zero or more "
            f'like "0.10", not {amount!r:.40}'
        ) from None


def _pattern(pattern: object) -> str:
    if not isinstance(pattern, str) or not pattern.strip():
        raise InvalidRequest(
            f'a route takes one pattern of model names, like "gpt-*" or "**", not {pattern!r:.80}'
        )
    if secrecy.is_unexpanded(pattern):
        raise InvalidRequest(f"the pattern {pattern!r:.80} is a variable that was not expanded")
    if found := re.search(r"[,|?\x00-\x1f]|\A\.\*", pattern.strip()):
        raise InvalidRequest(
            f"the pattern {pattern!r:.80} has {found[0]!r}, but only * and ** are wildcards; "
            "give each pattern a route of its own"
        )
    return lease.check({"model.use": pattern.strip()})["model.use"][0]


def _base_url(given: object, api: Api) -> str:
    """No message shows it before it is known to be a URL, since it may be a misplaced key."""

    def refuse(problem: str) -> NoReturn:
        raise InvalidRequest(f"base_url {problem}")

    like = f'like "{_EXAMPLES[api]}"'
    if not isinstance(given, str):
        refuse(f"must be text {like}, not {type(given).__name__}")
    url = secrecy.trimmed(given)
    if secrecy.is_unexpanded(url) or "${" in url:
        refuse("has a variable that was not expanded")
    if not re.match(r"(?i)https?://", url):
        refuse(f"must start with https:// or http:// and a host, {like}")
    if secrecy.in_url(url) or re.match(r"[^/]*//[^/]*@", url):
        refuse("cannot hold a user, a password or a key; give a key as api_key")
    url, mark, query = url.partition("?")
    url, query = url.rstrip("/"), mark + query if query else ""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0 or _NOT_IN_A_URL.search(url + query):
            raise ValueError
        ascii_host(parts.hostname)
    except ValueError:
        refuse(f"is not a well-formed URL {like}")
    if added := _ADDED_PATH[api].search(parts.path):
        refuse(f'ends in {added[0]}, which each call adds; use "{url.removesuffix(added[0])}"')
    if parts.hostname == "api.openai.com" and api == "openai" and not parts.path:
        refuse(f'lacks its /v1; use "{_EXAMPLES[api]}"')
    return url + query


def _key(given: object) -> str | None:
    if given is None:
        return None
    if not isinstance(given, str):
        raise InvalidRequest(f"api_key must be text, not {type(given).__name__}")
    key = secrecy.bare_token(given)
    if not key or key.lower() == "bearer":
        raise InvalidRequest("api_key is empty; leave it out if the server takes no key")
    if secrecy.is_unexpanded(key) or key.startswith("os.environ"):
        raise InvalidRequest(
            'api_key is a variable that was not expanded; read it as os.environ["NAME"]'
        )
    if re.match(r"[A-Z_]+_(KEY|TOKEN)(=|\Z)", key):
        raise InvalidRequest("api_key has a variable's name in it; give only that variable's value")
    if key[0] in "\"'" and key[-1] == key[0]:
        raise InvalidRequest("api_key has quotes around it; remove them where it is saved")
    if not re.fullmatch(r"[!-~]+", key):
        raise InvalidRequest(
            "api_key has a space, a line break or a character beyond ASCII in it; copy it again"
        )
    return key
