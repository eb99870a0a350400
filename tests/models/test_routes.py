"""Routes in code and in arcp.toml: what they match, what they tidy, and what they refuse."""

import subprocess
import sys
from decimal import Decimal

import pytest

import arcp
from arcp.cli.exits import Failure
from arcp.cli.hosting import config, overrides
from arcp.runtime.models.routes import Route
from tests.support.upstream import KEY

URL = "http://127.0.0.1:9/v1"
TABLE = f'[[models]]\npattern = "gpt-*"\napi = "openai"\nbase_url = "{URL}"\n'


def route(**changes):
    runtime = arcp.Runtime()
    runtime.models(**{"pattern": "gpt-*", "api": "openai", "base_url": URL} | changes)
    [only] = runtime._host.routes
    return only


@pytest.fixture
def configure(tmp_path):
    def apply(toml, runtime=None):
        runtime = runtime or arcp.Runtime()
        (tmp_path / "arcp.toml").write_text(toml)
        overrides.apply(runtime, config.load(tmp_path / "arcp.toml", {}))
        return runtime._host

    return apply


def test_the_first_route_of_the_api_that_matches_wins():
    runtime = arcp.Runtime()
    for pattern in ("gpt-4o", "gpt-*", "meta/*", "*", "**"):
        runtime.models(pattern, api="openai", base_url=URL)
    runtime.models("claude-*", api="anthropic", base_url="http://127.0.0.1:9")
    find = runtime._host.routes.find
    served = {"gpt-4o": "gpt-4o", "gpt-4.1": "gpt-*", "meta/llama:8b": "meta/*"}
    served |= {"claude-3": "*", "GPT-4o": "*", "gpt-x/y": "**", "/models/a.gguf": "**"}
    assert {model: find("openai", model).pattern for model in served} == served
    assert find("anthropic", "claude-3").pattern == "claude-*"
    assert find("anthropic", "gpt-4o") is None


def test_likely_mistakes_in_a_route_are_logged(caplog):
    runtime = arcp.Runtime()
    for pattern in ("gpt-*", "gpt-*", "gpt-4o"):
        runtime.models(pattern, api="openai", base_url=URL, api_key=KEY)
    runtime.models("a", api="openai", base_url="http://llm.test/v1", api_key="ollama")
    runtime.models("b", api="openai", base_url="http://llm.test/v1", api_key=KEY)
    runtime.models("c", api="openai", base_url=URL, price=arcp.Price(input=1.5e-7, output=6e-7))
    runtime.models("d", api="openai", base_url=URL, price=arcp.Price(input=0, output=0))
    assert caplog.messages == [
        "the route for 'gpt-4o' is never used, since the one for 'gpt-*' comes before it",
        "a model's key goes to llm.test unencrypted; use https://",
        "the price of 'c' looks like that of one token; give that of a million",
    ]


@pytest.mark.parametrize("saved", [f"{KEY}\n", f"\ufeff{KEY}\r\n", f"Bearer {KEY}"])
def test_a_key_and_a_url_are_taken_as_they_were_saved(saved):
    tidied = route(api_key=saved, base_url=f" {URL}/\n")
    assert (tidied.api_key, tidied.base_url) == (KEY, URL)
    assert KEY not in repr(tidied)


def test_a_base_url_keeps_its_query():
    assert route(base_url=f"{URL}/?api-version=preview").base_url == f"{URL}?api-version=preview"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pattern": ""}, "one pattern"),
        ({"pattern": ["gpt-*"]}, "one pattern"),
        ({"pattern": "gpt-*,o3"}, "a route of its own"),
        ({"pattern": ".*"}, "only * and **"),
        ({"pattern": "${MODEL}"}, "not expanded"),
        ({"api": "ollama"}, 'compatible with OpenAI\'s API is "openai"'),
        ({"api_key": " \n"}, "is empty"),
        ({"api_key": "Bearer "}, "is empty"),
        ({"api_key": "${OPENAI_API_KEY}"}, "not expanded"),
        ({"api_key": "$OPENAI_API_KEY"}, "not expanded"),
        ({"api_key": f'"{KEY}"'}, "quotes"),
        ({"api_key": f"{KEY}\nmore"}, "a line break"),
        ({"api_key": f"{KEY}…"}, "beyond ASCII"),
        ({"api_key": f"OPENAI_API_KEY={KEY}"}, "a variable's name"),
        ({"api_key": KEY.encode()}, "must be text"),
        ({"base_url": None}, "must be text"),
        ({"base_url": "localhost:8000/v1"}, "must start with https://"),
        ({"base_url": KEY}, "must start with https://"),
        ({"base_url": "http://${HOST}/v1"}, "not expanded"),
        ({"base_url": "http://llm.test:port/v1"}, "not a well-formed URL"),
        ({"base_url": "http:///v1"}, "not a well-formed URL"),
        ({"base_url": f"http://me:{KEY}@llm.test"}, "give a key as api_key"),
        ({"base_url": f"{URL}?key={KEY}"}, "give a key as api_key"),
        ({"base_url": f"{URL}/chat/completions/"}, f'use "{URL}"'),
        ({"base_url": "https://api.openai.com"}, "lacks its /v1"),
        ({"api": "anthropic"}, 'use "http://127.0.0.1:9"'),
        ({"api": "anthropic", "base_url": f"{URL}/messages"}, 'use "http://127.0.0.1:9"'),
        ({"price": {"input": 1, "output": 2}}, "arcp.Price("),
        ({"api_key": "os.environ/OPENAI_API_KEY"}, "not expanded"),
        ({"log_content": "false"}, "True or False"),
    ],
)
def test_a_bad_argument_is_refused_without_showing_the_key(changes, message):
    with pytest.raises(arcp.InvalidRequest) as caught:
        route(**changes)
    assert message in caught.value.message
    assert KEY not in caught.value.message


def test_a_price_is_exact():
    price = arcp.Price(input=0.1, output="0.40", cached_input=0)
    assert price == arcp.Price(input="0.1", output=Decimal("0.4"), cached_input="0")
    assert (price.input, price.cached_input, price.cache_write) == (Decimal("0.1"), 0, None)


@pytest.mark.parametrize("amount", [-1, "NaN", float("inf"), "$0.10", "0,10", "", None, True])
def test_a_price_is_a_number_of_zero_or_more(amount):
    with pytest.raises(arcp.InvalidRequest, match="price's output is the USD for a million"):
        arcp.Price(input=1, output=amount)


def test_a_key_is_masked_unless_it_is_a_word():
    def redact(key, data):
        return Route("*", "openai", URL, key).redact(data)

    assert redact("sk/1234", rb"sk/1234, sk\/1234") == b"***, ***"
    for key in ("lm-studio", "secret", "x", None):
        assert redact(key, b"lm-studio's secret text") == b"lm-studio's secret text"


def test_only_a_route_needs_the_extra():
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["genai_prices", "h11", "httpx2"]))
import arcp
runtime, price = arcp.Runtime(), arcp.Price(input=1, output=2)
runtime.models("*", api="openai", base_url="{URL}", price=price)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert done.stderr.rstrip().endswith(b"install arcp with its `models` extra")


def test_the_file_s_routes_come_before_the_app_s(configure, tmp_path):
    (tmp_path / "key").write_text(f"Bearer {KEY}\r\n", encoding="utf-16")
    runtime = arcp.Runtime()
    runtime.models("**", api="openai", base_url="http://127.0.0.1:8/v1")
    more = 'api_key = { file = "key" }\nprice = { input = 0.1, output = "2" }\nlog-content = true'
    routes = configure(TABLE + more, runtime).routes
    price = arcp.Price(input="0.1", output=2)
    assert routes.find("openai", "gpt-5") == Route("gpt-*", "openai", URL, KEY, price, True)
    assert routes.find("openai", "o3").base_url == "http://127.0.0.1:8/v1"


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('[models."gpt-*"]\napi = "openai"', "each headed [[models]]"),
        ('models = ["gpt-*"]', "each headed [[models]]"),
        (f'{TABLE}[[models]]\napi = "openai"', "number 2: a route needs pattern and base_url"),
        (f'{TABLE}key = "{KEY}"', "did you mean api_key?"),
        (f"{TABLE}ttl = 5", "above the first [table]"),
        (f"{TABLE}input = 5", "it belongs in price = {"),
        (f"{TABLE}price = 5", "must be a table, as { input"),
        (f"{TABLE}price.input = 5", "a price needs output"),
        (f'{TABLE}price = {{ input = "$1", output = 1 }}', "models.price.input: expected the USD"),
        (f'{TABLE}api_key = "${{NAME}}"', 'write { env = "NAME" }'),
        (f'{TABLE}api_key = {{ env = "NO_SUCH_KEY" }}', "NO_SUCH_KEY is not set"),
        (TABLE.replace("openai", "anthropic"), "number 1: base_url ends in /v1"),
        (TABLE.replace("[[models]]", "[tokens]"), "put a line [[models]] above"),
        (f'api_key = "{KEY}"', "it belongs under [[models]]"),
    ],
)
def test_a_bad_table_stops_the_start(configure, toml, message):
    with pytest.raises(Failure) as caught:
        configure(toml)
    assert message in str(caught.value)
    assert KEY not in str(caught.value)


def test_a_principal_may_have_the_name_of_a_route_s_key(configure):
    tokens = configure('[tokens]\napi = "one"\nmodels = "two"').settings.tokens
    assert tokens == {"one": "api", "two": "models"}
