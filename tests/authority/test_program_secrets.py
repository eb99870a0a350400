"""A program inherits all but what its own runtime uses as a secret."""

import base64

import pytest

import arcp
from arcp.jwt import JWTAuth
from arcp.litellm import LiteLLM
from arcp.runtime.agents.programs.environment import Environment
from tests.support.waiting import soon

SECRET = "0f1e2d3c4b5a69788796a5b4c3d2e1f0"
PROXY = "http://me:proxy%2Fword@127.0.0.1:9"


@pytest.fixture
def withheld(monkeypatch):
    """Which of `variables` a program of `runtime` would not get. Nothing is started."""

    def find(runtime, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        host = runtime._host
        built = Environment(lambda: host.settings, host.tools.servers, {}, inherit=True).build()
        return variables.keys() - built.keys()

    return find


async def test_a_program_gets_no_jwt_secret_master_key_or_mcp_header(monkeypatch):
    variables = {"SIGNING": SECRET, "MASTER": "sk-1234\n", "GH": "ghp_abc123", "TENANT": "staging"}
    for name, value in (variables | {"WANTED": SECRET}).items():
        monkeypatch.setenv(name, value)
    runtime = arcp.Runtime(
        auth=JWTAuth(SECRET), credentials=LiteLLM("http://127.0.0.1:9", "sk-1234")
    )
    runtime.command("env", ["env", "-0"], env={"WANTED": SECRET})
    headers = {"Authorization": "Bearer ghp_abc123", "X-Tenant": "staging"}
    runtime.mcp("http://127.0.0.1:9/mcp", headers=headers)
    async with runtime.connect() as session:
        printed = await soon(session.invoke("env"))
    names = {line.partition("=")[0] for line in printed.decode().split("\0")}
    assert names & {*variables, "WANTED"} == {"TENANT", "WANTED"}


def test_a_secret_is_found_however_the_app_read_it(withheld):
    key = bytes(range(200, 232))
    runtime = arcp.Runtime(tokens={"alice-token": "alice"}, secret_key=key)
    hidden = {
        "SAVED": "\ufeffalice-token\r\n",
        "HEADER": "Bearer alice-token",
        "TABLE": '{"alice-token": "alice"}',
        "LIST": "bob=other,alice=alice-token",
        "HEX": key.hex(),
        "BASE64": base64.b64encode(key).decode(),
    }
    assert withheld(runtime, **hidden, OTHER="alice-tokens", WHO="alice") == hidden.keys()


def test_a_function_may_wrap_the_jwt_check(withheld):
    check = JWTAuth(SECRET)
    assert withheld(arcp.Runtime(auth=lambda token: check(token)), SIGNING=SECRET) == {"SIGNING"}


def test_what_this_runtime_does_not_use_passes(withheld):
    other = arcp.Runtime(auth=JWTAuth(SECRET))
    variables = {"SIGNING": SECRET, "CACHE": "memory", "PGPASSWORD": SECRET, "https_proxy": PROXY}
    assert withheld(arcp.Runtime(store="memory"), **variables) == set()
    assert withheld(other, SIGNING=SECRET) == {"SIGNING"}


def test_the_store_s_password_is_withheld_and_not_the_names_that_equal_it(withheld):
    runtime = arcp.Runtime(store="postgresql://postgres:postgres@127.0.0.1/jobs")
    hidden = {"DB_PASSWORD": "postgres", "DB_URL": "postgres://postgres:postgres@127.0.0.1/jobs"}
    plain = {"PGUSER": "postgres", "IMAGE": "postgres:16", "PGPASSWORD": "of another database"}
    assert withheld(runtime, **hidden, **plain) == hidden.keys()
    runtime = arcp.Runtime(store="postgresql://127.0.0.1/jobs")
    assert withheld(runtime, PGPASSWORD="pw", REPORTS="postgresql://127.0.0.1/jobs_2") == {
        "PGPASSWORD"
    }


@pytest.mark.parametrize(("no_proxy", "is_used"), [("", True), ("issuer.test", False)])
def test_a_proxy_s_password_is_withheld_if_it_is_used(
    withheld, monkeypatch, caplog, no_proxy, is_used
):
    monkeypatch.setenv("https_proxy", PROXY)
    monkeypatch.setenv("no_proxy", no_proxy)
    runtime = arcp.Runtime(auth=JWTAuth(jwks_url="https://issuer.test/keys"))
    found = withheld(runtime, https_proxy=PROXY, WORD="proxy/word")
    assert found == ({"https_proxy", "WORD"} if is_used else set())
    assert ("https_proxy holds a secret" in caplog.text) == is_used


def test_a_header_that_is_a_setting_withholds_nothing(withheld):
    runtime = arcp.Runtime()
    plain = {"MAX_TOKENS": "4096", "AUTHOR": "Jane", "DEPLOY": "customer-portal-eu-west-1"}
    hidden = {"ACME": SECRET, "API_TOKENS": "1234", "AUTHORIZATION": "open"}
    headers = {f"X-{name}": value for name, value in (plain | hidden).items()}
    runtime.mcp("http://127.0.0.1:9/mcp", headers=headers)
    assert withheld(runtime, **plain, **hidden) == hidden.keys()
