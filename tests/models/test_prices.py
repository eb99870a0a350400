"""What a call is held for and charged."""

import decimal
import json
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers

from arcp import Price
from arcp.runtime.models import prices
from arcp.runtime.models.endpoints import CHAT, EMBEDDINGS, MESSAGES, RESPONSES
from arcp.runtime.models.meter import Meter
from arcp.runtime.models.prices import tariff
from arcp.runtime.models.requests import read
from arcp.runtime.models.routes import Route
from arcp.runtime.models.usage import Usage

# Nothing here connects: a URL only selects the provider in the price list.
LOCAL = "http://127.0.0.1:1/proxy"
OPENROUTER = "https://openrouter.ai/api/v1"
INPUT_ONLY = Price(input=1_000_000, output=0)
OUTPUT_ONLY = Price(input=0, output=1_000_000)
CLAUDE = "claude-sonnet-4-5"


class Call:
    def __init__(self, endpoint=CHAT, model="gpt-4o", url=LOCAL, price=None, **fields):
        self.request = read(endpoint, json.dumps({"model": model, **fields}).encode())
        self.tariff = tariff(Route("**", endpoint.api, url, price=price), self.request)

    def answered(self, **body):
        meter = Meter(self.request, "application/json")
        meter.feed(json.dumps({"choices": [{}], "content": [], "output": [], **body}).encode())
        meter.finish()
        return self.tariff.cost(meter)

    def cut_after(self, *events):
        meter = Meter(self.request, "text/event-stream")
        meter.feed(b"".join(b"data: %s\n\n" % json.dumps(one).encode() for one in events))
        return self.tariff.cost(meter)


def listed(model, provider, terms=None, **counts):
    usage = genai_prices.Usage(**counts)
    price = genai_prices.calc_price(usage, model, provider_id=provider, price_context=terms)
    return price.total_price, "usage"


def chat_usage(read=1000, written=100, **details):
    return {"prompt_tokens": read, "completion_tokens": written, "prompt_tokens_details": details}


def test_a_route_s_price_wins_and_is_exact_in_any_decimal_context():
    price = Price(input="0.123456", output="0.7", cached_input="0.01", cache_write="0.3")
    usage = chat_usage(1001, 3, cached_tokens=100, cache_write_tokens=10)
    with decimal.localcontext(prec=2):
        cost = Call(price=price).answered(model="gpt-4o", usage=usage, service_tier="priority")
    assert cost == (Decimal("0.000116099296"), "usage")


def test_cached_tokens_cost_as_input_unless_the_price_says_otherwise():
    assert Call(price=INPUT_ONLY).answered(usage=chat_usage(cached_tokens=900))[0] == 1000


def test_anthropic_s_cache_long_context_searches_and_compaction_are_charged():
    usage = {
        "input_tokens": 1000,
        "output_tokens": 50,
        "cache_read_input_tokens": 250_000,
        "cache_creation_input_tokens": 300,
        "cache_creation": {"ephemeral_1h_input_tokens": 200},
        "server_tool_use": {"web_search_requests": 2},
        "iterations": [
            {"type": "compaction", "input_tokens": 7, "output_tokens": 5},
            {"type": "message", "input_tokens": 1000, "output_tokens": 50},
        ],
    }
    assert Call(MESSAGES, CLAUDE).answered(usage=usage) == listed(
        CLAUDE,
        "anthropic",
        input_tokens=251_307,
        output_tokens=55,
        cache_read_tokens=250_000,
        cache_write_tokens=300,
        cache_write_1h_tokens=200,
        web_searches=2,
    )


def test_a_response_pays_for_its_searches_and_once_for_its_reasoning():
    usage = {
        "input_tokens": 9,
        "output_tokens": 8,
        "output_tokens_details": {"reasoning_tokens": 5},
    }
    output = [{"type": "web_search_call", "action": {"type": one}} for one in ("search", "find")]
    output.append({"type": "file_search_call"})
    assert Call(RESPONSES).answered(usage=usage, output=output) == listed(
        "gpt-4o", "openai", input_tokens=9, output_tokens=8, web_searches=1, storage_searches=1
    )


@pytest.mark.parametrize(
    ("asked", "served", "paid"),
    [("priority", None, "priority"), ("priority", "default", "default"), (None, "flex", "flex")],
)
def test_the_tier_that_served_sets_the_price(asked, served, paid):
    call = Call(model="gpt-5.4", service_tier=asked)
    assert call.answered(usage=chat_usage(), service_tier=served) == listed(
        "gpt-5.4", "openai", {"service_tier": paid}, input_tokens=1000, output_tokens=100
    )


@pytest.mark.parametrize(("answered", "paid"), [("gpt-4o-2024-05-13",) * 2, ("alias", "gpt-4o")])
def test_the_model_that_answered_sets_the_price_if_it_is_listed(answered, paid):
    cost = Call().answered(model=answered, usage=chat_usage())
    assert cost == listed(paid, "openai", input_tokens=1000, output_tokens=100)


def test_the_route_s_url_selects_the_provider():
    name = "openai/gpt-oss-120b"
    cost = Call(model=name, url=OPENROUTER).answered(usage=chat_usage())
    assert cost == listed(name, "openrouter", input_tokens=1000, output_tokens=100)
    assert Call(model=name).tariff is None


@pytest.mark.parametrize(
    "name",
    ["GPT-4o", "openai/gpt-4.1", "claude-sonnet-4-5-20250929", "text-embedding-3-small"],
)
def test_a_maker_s_own_name_has_its_price_behind_any_server(name):
    assert Call(model=name).tariff.likely > 0


@pytest.mark.parametrize(
    "name",
    ["local", "claude-2-local", "qwen-claude-v2", "my-moderation", "ada", "deepseek-r1"],
)
def test_a_name_that_only_resembles_a_listed_one_has_no_price(name):
    assert Call(model=name).tariff is None


def test_a_model_that_is_not_paid_by_the_token_has_no_price():
    assert Call(model="gpt-transcribe", url="https://api.openai.com/v1").tariff is None


def test_every_listed_model_stays_under_its_ceiling():
    usage = chat_usage(2000, 50, cached_tokens=900, cache_write_tokens=500, audio_tokens=1500)
    usage["completion_tokens_details"] = {"audio_tokens": 30, "reasoning_tokens": 30}
    urls = {"openai": "https://api.openai.com/v1", "google": "https://ai.googleapis.com/v1"}
    priced = 0
    for provider in genai_prices.data_snapshot.get_snapshot().providers:
        for model in provider.models if provider.id in urls else ():
            call = Call(model=model.id, url=urls[provider.id], max_tokens=50)
            if call.tariff and model.get_prices(datetime.now(UTC)).input_mtok:
                priced += 1
                assert 0 < call.answered(usage=usage)[0] <= call.tariff.ceiling, model.id
    assert priced > 100


@pytest.mark.parametrize(
    ("call", "ceiling", "likely"),
    [
        ({"max_tokens": 10, "n": 3}, 30, 30),
        ({"max_tokens": 10, "max_completion_tokens": 5000}, 5000, 1000),
        ({"max_output_tokens": 10, "model": "local"}, 128_000, 1000),
        ({"max_tokens": 0, "model": "gpt-4"}, 8192, 1000),
        ({"endpoint": RESPONSES, "max_output_tokens": 16}, 16, 16),
        ({"endpoint": MESSAGES, "max_tokens": 0}, 0, 0),
        ({"endpoint": EMBEDDINGS}, 0, 0),
    ],
)
def test_the_output_is_bounded_by_the_limit_that_the_endpoint_reads(call, ceiling, likely):
    bounds = Call(price=OUTPUT_ONLY, **call).tariff
    assert (bounds.ceiling, bounds.likely) == (ceiling, likely)


def showing(part):
    return {"messages": [{"role": "user", "content": [part]}]}


def test_text_counts_by_its_size_and_media_does_not():
    data = "A" * 400_000
    for part, ceiling, likely in [
        ({"type": "text", "text": f"data:{data}"}, 402_000, 100_000),
        (
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
            52_000,
            1500,
        ),
        ({"type": "image", "source": {"type": "base64", "data": data}}, 52_000, 1500),
        ({"type": "input_audio", "input_audio": {"data": data}}, 12_000, 200),
    ]:
        bounds = Call(price=INPUT_ONLY, **showing(part)).tariff
        assert 0 < bounds.ceiling - ceiling < 200
        assert 0 < bounds.likely - likely < 50


@pytest.mark.parametrize(
    "fields",
    [
        {"previous_response_id": "resp_1"},
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
        {"tools": [{"type": "code_interpreter"}]},
        {"context_management": {"edits": [{"type": "compact_20260112"}]}},
        showing({"type": "image_url", "image_url": {"url": "http://127.0.0.1:1/a.png"}}),
        showing({"type": "file", "file": {"file_id": "file_1"}}),
        showing(
            {"type": "tool_result", "content": [{"type": "document", "source": {"data": "A"}}]}
        ),
    ],
)
def test_input_by_reference_is_bounded_by_the_context_window(fields):
    assert Call(price=INPUT_ONLY, **fields).tariff.ceiling == 128_000


def test_a_cut_stream_costs_what_is_known_or_else_what_passed():
    price = Price(input=1_000_000, output=1000)
    claude, chat = Call(MESSAGES, price=price, stream=True), Call(price=price, stream=True)
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 70}}}
    text = {"type": "content_block_delta", "delta": {"text": "a" * 40}}
    end = {"type": "message_delta", "usage": {"output_tokens": 12}}
    assert claude.cut_after(start, text) == (Decimal("70.010"), "estimate")
    assert claude.cut_after(start, text, end) == (Decimal("70.012"), "usage")

    prompt = -(-len(chat.request.body) // 4)
    word = {"choices": [{"delta": {"content": "a"}}]}
    assert chat.cut_after(word, word) == (prompt + Decimal("0.002"), "estimate")
    assert chat.cut_after({"error": {"type": "busy"}}) == (prompt, "estimate")
    assert chat.cut_after() == chat.tariff.cost(None) == (prompt + 1, "estimate")


@pytest.mark.parametrize(
    "usage",
    [None, [], chat_usage(0, 0), chat_usage(5, 0), chat_usage(-1, "9"), chat_usage(1e300, {})],
)
def test_an_answer_without_a_usable_count_is_estimated(usage):
    choices = [{"message": {"content": "a" * 40}}]
    assert Call(price=OUTPUT_ONLY).answered(usage=usage, choices=choices) == (10, "estimate")


@pytest.mark.parametrize("used", [Usage(1234, 56, cache_read_tokens=1000), Usage(900_000, 7)])
def test_a_plain_call_of_every_listed_model_costs_what_the_list_says(used):
    for provider in providers:
        for model in provider.models:
            rates = model.get_prices(datetime.now(UTC))
            wanted = rates.calc_price(genai_prices.Usage(**used.counts()))["total_price"]
            assert prices._charge(rates, used) == wanted, model.id
