"""Finds a model in the price list of genai-prices.

That library's own look-up keeps every name that it is asked for, and matches names loosely.
"""

import functools
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from genai_prices import types
from genai_prices.data import providers

_MOST_REMEMBERED = 1024
_COUNTED = ("input_mtok", "output_mtok", "requests_kcount")
# Only their makers serve these models, so behind any server the name tells the price. Open
# weights cost whatever their host asks.
_MAKERS = {
    "openai": re.compile(r"gpt-(?!oss)|chatgpt-|codex-|o\d|text-embedding-"),
    "anthropic": re.compile("claude-"),
    "google": re.compile("gemini-"),
    "x-ai": re.compile("grok-"),
}
_MAKER_PREFIX = re.compile(r"\A(openai|anthropic|google|gemini|x-ai|xai)/")
_RELEASE = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d|latest)\Z")


class Listing(NamedTuple):
    model: types.ModelInfo
    resold: bool  # The price is the maker's, whose service tiers do not hold for this provider.


@functools.lru_cache(_MOST_REMEMBERED)
def provider_at(base_url: str) -> types.Provider | None:
    return next((one for one in providers if re.match(one.api_pattern, base_url)), None)


@functools.lru_cache(_MOST_REMEMBERED)
def find(base_url: str, name: str) -> Listing | None:
    provider = provider_at(base_url)
    found = _at(provider, name) if provider else _by_name(_MAKER_PREFIX.sub("", name.lower()))
    if found is None:
        return None
    # A model that is paid by the hour or by the page would pass for free.
    units = vars(found.model.get_prices(datetime.now(UTC))).keys()
    return None if units and units.isdisjoint(_COUNTED) else found


def _at(provider: types.Provider, name: str) -> Listing | None:
    model = provider.find_model(name, all_providers=providers)
    if model is None:
        return None
    return Listing(model, resold=all(model is not own for own in provider.models))


def _by_name(name: str) -> Listing | None:
    """A listed name counts, with or without a date. One that only resembles it does not."""
    undated = _RELEASE.sub("", name)
    for provider in providers:
        if provider.id in _MAKERS and _MAKERS[provider.id].match(name):
            model = provider.find_model(name) or provider.find_model(undated)
            if model and {name, undated} & {model.id, *_names_in(model.match)}:
                return Listing(model, resold=False)
    return None


def _names_in(clause: types.MatchLogic) -> Iterator[str]:
    if isinstance(clause, types.ClauseOr):
        for inner in clause.or_:
            yield from _names_in(inner)
    elif isinstance(clause, types.ClauseEquals):
        yield clause.equals.lower()
    elif isinstance(clause, types.ClauseStartsWith):
        yield clause.starts_with.lower()
    elif isinstance(clause, types.ClauseContains):
        yield clause.contains.lower()
