"""What a call may cost before it is made, and what it did cost."""

import decimal
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
from genai_prices import types

from arcp.runtime.models import listings
from arcp.runtime.models.endpoints import EMBEDDINGS
from arcp.runtime.models.meter import Meter
from arcp.runtime.models.requests import ModelRequest
from arcp.runtime.models.routes import Price, Route
from arcp.runtime.models.shapes import count_of, objects_of
from arcp.runtime.models.usage import Usage

_LIKELY_OUTPUT = 1_000
_MOST_OUTPUT = 128_000
_WIDEST_WINDOW = 1_050_000
_MOST_SEARCHES = 50  # It is assumed of a request that sets no limit.
_INPUT_RATES = (
    *("input_mtok", "input_audio_mtok"),
    *("cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok"),
)
_OUTPUT_RATES = ("output_mtok", "output_reasoning_mtok", "output_audio_mtok")
_SEARCH_RATES = ("web_searches_kcount", "storage_searches_kcount")
_KNOWN_RATES = {*_INPUT_RATES, *_OUTPUT_RATES, *_SEARCH_RATES}
_PLAIN_COUNTS = {"input_tokens", "output_tokens", "cache_read_tokens"}
# An agent on the same thread may have changed the context for its own sums.
_EXACT = decimal.Context(prec=60)


def prepare() -> None:
    """Do a first call's slow work now, since it would hold up every job of the node."""
    listings.provider_at("")
    _charge_by_the_list(types.ModelPrice(input_mtok=Decimal(1)), Usage(input_tokens=1))


class Tariff:
    """`ceiling` is held while the call flies, and `likely` is charged if nothing becomes known."""

    def __init__(
        self, route: Route, request: ModelRequest, listing: listings.Listing | None
    ) -> None:
        self._route = route
        self._request = request
        self._listing = listing
        self._time = datetime.now(UTC)
        fields = request.fields
        self._terms = {name: fields[name] for name in ("service_tier", "speed") if fields.get(name)}
        asked = self._rates(listing, self._terms)
        # The provider may fall back to its standard tier, or an account may default to priority.
        is_open = self._terms.get("service_tier", "auto") == "auto"
        other = self._rates(listing, {"service_tier": "priority"} if is_open else {})
        window = _window(listing, asked)
        read, written = request.prompt.most_tokens(window), _most_output(request, window)
        searches = _most_searches(request)
        with decimal.localcontext(_EXACT):
            self.ceiling = max(_bound(rates, read, written, searches) for rates in (asked, other))
            self.likely = _guess(asked, request.prompt.likely_tokens, _likely_output(request))

    def cost(self, meter: Meter | None) -> tuple[Decimal, str]:
        """The amount in USD, and whether it rests on the provider's "usage" or is an "estimate"."""
        if meter is None:
            return self.likely, "estimate"
        answer = meter.answer
        used, basis = answer.usage(), "usage"
        is_counted = used.input_tokens or used.output_tokens
        if not (is_counted or answer.ending or answer.whole or answer.tokens_seen()):
            return self.likely, "estimate"
        if not used.input_tokens:
            used = used._replace(input_tokens=self._request.prompt.likely_tokens)
            basis = "estimate"
        if not (answer.usage_is_final and used.output_tokens):
            seen = answer.tokens_seen()
            if seen or not answer.usage_is_final:
                used, basis = used._replace(output_tokens=max(used.output_tokens, seen)), "estimate"
        rates = self._rates(self._listing_of(answer.model), self._terms | answer.terms)
        return _charge(rates, used), basis

    def _listing_of(self, answered: str) -> listings.Listing | None:
        # An answer may leave out the end of a name, such as `:free`, although that sets the price.
        if not answered or self._request.model.startswith((f"{answered}:", f"{answered}.ft")):
            return self._listing
        return listings.find(self._route.base_url, answered) or self._listing

    def _rates(self, listing: listings.Listing | None, terms: dict[str, str]) -> types.ModelPrice:
        if self._route.price is not None:
            return _rates_of(self._route.price)
        assert listing is not None
        return listing.model.get_prices(self._time, None if listing.resold else terms)


def tariff(route: Route, request: ModelRequest) -> Tariff | None:
    """`None` if neither the route nor the list has a price for the model."""
    listing = listings.find(route.base_url, request.model)
    return Tariff(route, request, listing) if route.price or listing else None


def _rates_of(price: Price) -> types.ModelPrice:
    return types.ModelPrice(
        input_mtok=price.input,
        output_mtok=price.output,
        cache_read_mtok=price.cached_input,
        cache_write_mtok=price.cache_write,
    )


def _charge(rates: types.ModelPrice, used: Usage) -> Decimal:
    """The list's own sum is a tenth of the gateway's work, so the plain case is spared it."""
    flat = {name: rate for name, rate in vars(rates).items() if rate is not None}
    is_plain = used.counts().keys() <= _PLAIN_COUNTS and flat.keys() <= _KNOWN_RATES
    if not is_plain or not all(isinstance(rate, Decimal) for rate in flat.values()):
        return _charge_by_the_list(rates, used)
    fresh = flat.get("input_mtok", Decimal(0))
    with decimal.localcontext(_EXACT):
        total = (used.input_tokens - used.cache_read_tokens) * fresh
        total += used.cache_read_tokens * flat.get("cache_read_mtok", fresh)
        total += used.output_tokens * flat.get("output_mtok", 0)
        return _tidy(total / 1_000_000)


def _charge_by_the_list(rates: types.ModelPrice, used: Usage) -> Decimal:
    # The list wants to know how kinds of tokens overlap, which no provider says.
    uncached = used.input_tokens - used.cache_read_tokens - used.cache_write_tokens
    spoken = min(used.input_audio_tokens, uncached + used.cache_read_tokens)
    counts = used._replace(input_audio_tokens=spoken).counts()
    if spoken:
        counts["cache_audio_read_tokens"] = max(0, spoken - uncached)
        counts["cache_audio_write_tokens"] = 0
    if used.output_audio_tokens:
        counts.pop("output_reasoning_tokens", None)
    return _tidy(rates.calc_price(types.Usage(**counts))["total_price"])


def _bound(rates: types.ModelPrice, read: int, written: int, searches: int) -> Decimal:
    """Each token is taken at the dearest rate that it can have."""
    tokens = read * _rate(rates, _INPUT_RATES, read) + written * _rate(rates, _OUTPUT_RATES, read)
    fees = searches * _rate(rates, _SEARCH_RATES, read) + _rate(rates, ("requests_kcount",), read)
    return _tidy(tokens / 1_000_000 + fees / 1_000)


def _guess(rates: types.ModelPrice, read: int, written: int) -> Decimal:
    tokens = read * _rate(rates, ("input_mtok",), read)
    tokens += written * _rate(rates, ("output_mtok",), read)
    return _tidy(tokens / 1_000_000 + _rate(rates, ("requests_kcount",), read) / 1_000)


def _rate(rates: types.ModelPrice, names: tuple[str, ...], read: int) -> Decimal:
    """The highest of these rates for a prompt of at most `read` tokens."""
    found = [Decimal(0)]
    for rate in map(vars(rates).get, names):
        if isinstance(rate, types.TieredPrices):
            found += [rate.base, *(tier.price for tier in rate.tiers if read > tier.start)]
        elif rate is not None:
            found.append(rate)
    return max(found)


def _window(listing: listings.Listing | None, rates: types.ModelPrice) -> int:
    window = listing and listing.model.context_window
    rate = rates.input_mtok
    tiers = rate.tiers if isinstance(rate, types.TieredPrices) else []
    # A price for prompts beyond the window shows that a request can widen it.
    if not window or any(tier.start >= window for tier in tiers):
        return _WIDEST_WINDOW
    return window


def _most_output(request: ModelRequest, window: int) -> int:
    if request.endpoint is EMBEDDINGS:
        return 0
    each = min(window, _MOST_OUTPUT if request.max_tokens is None else request.max_tokens)
    if prediction := request.fields.get("prediction"):
        each += len(msgspec.json.encode(prediction))  # What the model rejects of it is output too.
    return each * max(request.choices, count_of(request.fields.get("best_of")))


def _likely_output(request: ModelRequest) -> int:
    if request.endpoint is EMBEDDINGS:
        return 0
    limit = _LIKELY_OUTPUT if request.max_tokens is None else request.max_tokens
    return min(limit, _LIKELY_OUTPUT) * request.choices


def _most_searches(request: ModelRequest) -> int:
    if not {"web_search", "file_search"}.intersection(request.hosted_tools):
        return 0
    tools = objects_of(request.fields.get("tools"))
    uses = [count_of(tool.get("max_uses")) for tool in tools if tool.get("name") == "web_search"]
    return count_of(request.fields.get("max_tool_calls")) or sum(uses) or _MOST_SEARCHES


def _tidy(amount: Decimal) -> Decimal:
    return Decimal(f"{amount.normalize(_EXACT):f}")
