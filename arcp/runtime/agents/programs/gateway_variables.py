"""The variables that send a program's model calls through the gateway."""

from collections.abc import Mapping

from arcp.runtime.models.routes import Api

# LangChain and LlamaIndex read OPENAI_API_BASE, which is the older name.
_BASE_URLS = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_BASE_URL",),
}
_KEYS = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}
# With one of these, some client would go elsewhere, or send another key.
_RIVALS = {
    "openai": ("OPENAI_API_TYPE", "OPENAI_CUSTOM_HEADERS", "OPENAI_PROXY"),
    "anthropic": (
        "ANTHROPIC_API_URL",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_CUSTOM_HEADERS",
        "ANTHROPIC_PROXY",
        "ANTHROPIC_UNIX_SOCKET",
    ),
}
_LOOPBACK = ("127.0.0.1", "localhost")


def for_api(api: Api, *, base_url: str, api_key: str) -> dict[str, str | None]:
    """`None` stands for a variable to remove."""
    return {
        **dict.fromkeys(_RIVALS[api]),
        **dict.fromkeys(_BASE_URLS[api], base_url),
        _KEYS[api]: api_key,
    }


def no_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """Clients differ in the spelling that they prefer, so a new one must not hide the other."""
    changes = {}
    for name in ("no_proxy", "NO_PROXY"):
        exempt = (env.get(name) or env.get(name.swapcase(), "")).replace(",", " ").split()
        # curl takes a star for every host only if it stands alone.
        changes[name] = "*" if exempt == ["*"] else ",".join(dict.fromkeys([*exempt, *_LOOPBACK]))
    return changes
