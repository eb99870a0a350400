"""Programs get the gateway and a key for their job, and never the real key."""

import base64
import json
import sys
from decimal import Decimal

import pytest

import arcp
from arcp import events
from arcp.runtime.agents.programs.masking import masked
from tests.support.upstream import KEY
from tests.support.waiting import collect, soon

LEASE = {"model.use": ["small"]}
PRICE = arcp.Price(input=1, output=4)
SDKS = {
    "openai": """
import openai
messages = [{"role": "user", "content": "Hi"}]
answer = openai.OpenAI().chat.completions.create(model="small", messages=messages)
print(answer.choices[0].message.content, end="", flush=True)
openai.OpenAI().chat.completions.create(model="small", messages=messages)
""",
    "anthropic": """
import anthropic
request = {"model": "small", "max_tokens": 20, "messages": [{"role": "user", "content": "Hi"}]}
with anthropic.Anthropic().messages.stream(**request) as stream:
    print(stream.get_final_text(), end="", flush=True)
anthropic.Anthropic().messages.create(**request)
""",
}
# It calls each model that its input names, and then fails.
CALL_AND_FAIL = """
import http.client, json, os, sys
for model in json.load(sys.stdin):
    gateway = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": "Hi"}]})
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    gateway.request("POST", "/v1/chat/completions", body, key)
    gateway.getresponse().read()
sys.exit("giving up")
"""


@pytest.fixture
def runtime(upstream):
    runtime = arcp.Runtime()
    runtime.models("*", api="openai", price=PRICE, **upstream.openai)
    return runtime


@pytest.fixture
def variables(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)

    def inherit(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return inherit


async def environment(runtime, lease=LEASE, **options):
    """What a program sees. It prints that in hex, which no mask changes."""
    program = "import json, os; print(json.dumps(dict(os.environ)).encode().hex())"
    runtime.command("env", [sys.executable, "-Sc", program], **options)
    async with runtime.connect() as session:
        return json.loads(bytes.fromhex(await soon(session.invoke("env", lease=lease))))


@pytest.mark.parametrize("api", SDKS)
async def test_a_program_with_a_real_client_runs_until_its_budget_is_spent(
    upstream, variables, api
):
    runtime = arcp.Runtime()
    runtime.models("*", api=api, price=PRICE, **getattr(upstream, api))
    variables(OPENAI_API_KEY=KEY, ANTHROPIC_AUTH_TOKEN="another")
    proxied = {"http_proxy": upstream.origin}  # A call through it would arrive with a whole URL.
    runtime.command("ask", [sys.executable, "-c", SDKS[api]], env=proxied)
    async with runtime.connect() as session:
        job = await session.submit("ask", lease=LEASE, budget="USD:0.000001")
        with pytest.raises(arcp.BudgetExhausted) as caught:
            await soon(job, 60)
        seen = await collect(job.events())
    [request] = upstream.requests
    [cost] = [one.value for one in seen if getattr(one, "name", "") == "cost.inference"]
    assert Decimal(str(cost)) == request.usage.cost(input=1, output=4)
    assert caught.value.details["exit_status"] == 1
    assert "402" in caught.value.details["stderr"][-1]


async def test_the_gateway_replaces_what_would_lead_elsewhere(runtime, variables, caplog):
    variables(OPENAI_API_BASE="elsewhere", OPENAI_PROXY="elsewhere", ANTHROPIC_API_KEY="its own")
    env = await environment(runtime, env={"OPENAI_BASE_URL": "elsewhere"})
    assert env["OPENAI_BASE_URL"] == env["OPENAI_API_BASE"]
    assert env["OPENAI_BASE_URL"].startswith("http://127.0.0.1:")
    assert env["OPENAI_API_KEY"] != KEY
    assert env["ANTHROPIC_API_KEY"] == "its own"
    assert not env.keys() & {"OPENAI_PROXY", "ANTHROPIC_BASE_URL"}
    assert "env['OPENAI_BASE_URL']" in caplog.text


async def test_none_removes_a_variable_of_the_gateway(runtime):
    env = await environment(runtime, env={"OPENAI_API_BASE": None}, inherit_env=False)
    assert {name for name in env if "OPENAI" in name} == {"OPENAI_BASE_URL", "OPENAI_API_KEY"}


@pytest.mark.parametrize(
    ("before", "lower", "upper"),
    [
        ({}, "127.0.0.1,localhost", "127.0.0.1,localhost"),
        ({"NO_PROXY": "localhost, .a"}, "localhost,.a,127.0.0.1", "localhost,.a,127.0.0.1"),
        ({"no_proxy": "*", "NO_PROXY": "b"}, "*", "b,127.0.0.1,localhost"),
    ],
)
async def test_loopback_joins_the_hosts_that_need_no_proxy(
    runtime, variables, before, lower, upper
):
    variables(**before)
    env = await environment(runtime)
    assert (env["no_proxy"], env["NO_PROXY"]) == (lower, upper)


@pytest.mark.parametrize("lease", [LEASE, None])
async def test_no_variable_holds_the_real_key(runtime, variables, caplog, lease):
    hidden = {
        "PLAIN": f"{KEY}\n",
        "HEADER": f"Authorization: Bearer {KEY}",
        "GLUED": f"--key{KEY}x",
        "URL": f"https://llm.test/?k={KEY.replace('-', '%2D')}",
        "BASE64": base64.b64encode(KEY.encode()).decode(),
    }
    variables(OPENAI_API_KEY=KEY, **hidden)
    env = await environment(runtime, lease, env={"GIVEN": KEY, "OTHER": "kept"})
    assert env.keys() & {*hidden, "GIVEN", "OTHER"} == {"OTHER"}
    assert KEY not in json.dumps(env) + caplog.text
    assert ("OPENAI_API_KEY" in env) == ("OPENAI_BASE_URL" in env) == (lease is not None)


async def test_a_placeholder_is_no_secret(variables):
    runtime = arcp.Runtime()
    runtime.models("*", api="openai", base_url="http://127.0.0.1:9/v1", api_key="ollama")
    variables(PROVIDER="ollama")
    assert (await environment(runtime))["PROVIDER"] == "ollama"


async def test_without_routes_a_program_keeps_its_own_variables(variables):
    variables(OPENAI_API_KEY=KEY, OPENAI_PROXY="proxy")
    env = await environment(arcp.Runtime())
    assert (env["OPENAI_API_KEY"], env["OPENAI_PROXY"]) == (KEY, "proxy")
    assert not env.keys() & {"OPENAI_BASE_URL", "no_proxy"}


async def test_a_key_that_two_reads_split_is_masked_in_the_result_and_the_log(runtime, tmp_path):
    program = """
import os, sys, time
key = os.environ["OPENAI_API_KEY"].encode()
os.write(1, b"out " + key[:20])
os.write(2, b"first\\n" + b"." * 16380 + key[:20])
while not os.path.exists("go"):
    time.sleep(0.005)
os.write(1, key[20:] + b" " + key[:2])
os.write(2, key[20:])
"""
    runtime.command("leak", [sys.executable, "-Sc", program], cwd=tmp_path)
    async with runtime.connect() as session:
        job = await session.submit("leak", lease=LEASE)
        pieces = job.stream()
        assert await soon(anext(pieces)) == b"out "
        (tmp_path / "go").touch()
        assert b"".join(await collect(pieces)) == b"[credential] sk"
        logs = [one.message for one in await collect(job.events()) if isinstance(one, events.Log)]
    assert "".join(logs).replace(".", "") == "first[credential]"


async def test_a_key_is_masked_wherever_the_reads_end():
    key, output = b"abac", b"ababac abac ab"
    for size in range(1, len(output)):
        reads = [output[at : at + size] for at in range(0, len(output), size)] + [b""]

        async def read(reads=reads):
            return reads.pop(0)

        read_masked, seen = masked(read, key, lambda data: data.replace(key, b"*")), b""
        while data := await read_masked():
            seen += data
        assert seen == b"ab* * ab"


@pytest.mark.parametrize(
    ("models", "error"),
    [(["small", "large"], arcp.PermissionDenied), (["large", "small"], arcp.InternalError)],
)
async def test_only_the_latest_call_s_refusal_ends_the_job(runtime, upstream, models, error):
    runtime.command("fail", [sys.executable, "-Sc", CALL_AND_FAIL])
    async with runtime.connect() as session:
        with pytest.raises(error) as caught:
            await soon(session.invoke("fail", models, lease=LEASE))
    assert caught.value.details.items() >= {"exit_status": 1, "stderr": ["giving up"]}.items()
    assert [request.json["model"] for request in upstream.requests] == ["small"]
