import socket
import threading
from decimal import Decimal

import httpx
import pytest

import arcp
from arcp.litellm import LiteLLM, chat
from tests.authority.gateway import ADMIN_KEY, Gateway
from tests.support.waiting import until

FAST = {"model.use": ["fast/**"]}


@pytest.fixture
def gateway(http_server):
    gateway = Gateway()
    gateway.server = http_server(gateway)
    gateway.url = gateway.server.url
    return gateway


async def call(credential, model):
    async with httpx.AsyncClient(verify=False) as client:
        response = await client.post(
            f"{credential.endpoint}/chat/completions",
            json={"model": model},
            headers={"authorization": f"Bearer {credential.value}"},
        )
    return response.status_code


async def test_a_key_is_bound_to_the_lease_and_dies_with_the_job(stage, gateway):
    provisioner = LiteLLM(gateway.url + "/", ADMIN_KEY, key_options={"team_id": "t"})
    stage = await stage(credentials=provisioner)
    held = await stage.start(lease=FAST, budget=["USD:0.50", "credits:3"], expires_in=600)
    (credential,) = held.job.credentials
    key = gateway.keys[credential.value]
    assert (key["models"], key["max_budget"], key["team_id"]) == (["fast/*"], 0.5, "t")
    assert (key["key_type"], key["metadata"]["arcp"]["job_id"]) == ("llm_api", held.job.id)
    assert 540 < int(key["duration"].removesuffix("s")) <= 600
    assert credential.constraints.keys() == {"model.use", "cost.budget", "expires_at"}
    models = ["slow/a", "fast/a", "fast/b", "fast/a"]
    assert [await call(credential, model) for model in models] == [403, 200, 200, 422]
    held.end()
    await until(lambda: not gateway.keys)
    assert await call(credential, "fast/a") == 401


async def test_chat_charges_the_job_and_maps_the_gateways_refusals(stage, gateway):
    stage = await stage(credentials=LiteLLM(gateway.url, ADMIN_KEY))
    ctx = (await stage.start(lease=FAST, budget="USD:0.75")).ctx
    assert (await chat(ctx, "fast/a", []))["choices"][0]["message"]["content"] == "hi"
    assert ctx.budget == {"USD": Decimal("0.5")}
    with pytest.raises(arcp.PermissionDenied, match="the lease"):
        await chat(ctx, "slow/a", [])
    rotated = await ctx.rotate_credential(ctx.credentials[0].id)
    await until(lambda: list(gateway.keys) == [rotated.value])
    assert [await call(rotated, "fast/a") for _ in range(2)] == [200, 200]
    with pytest.raises(arcp.BudgetExhausted, match="LiteLLM"):
        await chat(ctx, "fast/a", [])
    gateway.keys[rotated.value]["models"] = ["other"]
    with pytest.raises(arcp.PermissionDenied, match="LiteLLM"):
        await chat(ctx, "fast/a", [])


async def test_a_job_without_models_gets_no_key_and_a_child_without_money_an_empty_one(
    stage, gateway
):
    stage = await stage(credentials=LiteLLM(gateway.url, ADMIN_KEY))
    assert (await stage.start(budget="USD:1")).job.credentials == []
    parent = await stage.start(lease=FAST | {"agent.delegate": ["*"]}, budget="USD:1")
    child = await stage.child(parent, lease=FAST)
    assert await call(child.ctx.credentials[0], "fast/a") == 422


@pytest.mark.parametrize("pattern", ["fast/a|*", "fast/?*", "all-proxy-models"])
async def test_a_pattern_that_the_gateway_would_widen_is_refused(stage, gateway, pattern):
    stage = await stage(credentials=LiteLLM(gateway.url, ADMIN_KEY))
    with pytest.raises(arcp.InvalidRequest, match="more widely"):
        await stage.start(lease={"model.use": [pattern]})
    assert not gateway.keys


async def test_a_key_whose_reply_never_came_is_revoked(stage, gateway):
    may_answer = threading.Event()

    def stalling(request):
        answer = gateway(request)
        if request.path == "/key/generate":
            may_answer.wait(20)
        return answer

    gateway.server.handler = stalling
    limits = arcp.Limits(credential_timeout=1)
    stage = await stage(credentials=LiteLLM(gateway.url, ADMIN_KEY), limits=limits)
    with pytest.raises(arcp.InternalError, match="credential_timeout"):
        await stage.start(lease=FAST)
    await until(lambda: len(gateway.server.requests) >= 2 and not gateway.keys)
    may_answer.set()


async def test_a_wrong_admin_key_is_named_but_not_shown(stage, gateway, caplog):
    stage = await stage(credentials=LiteLLM(gateway.url, "wrong-key"))
    with pytest.raises(arcp.InternalError, match="HTTP 401") as refusal:
        await stage.start(lease=FAST)
    assert not refusal.value.retryable and "wrong-key" not in str(refusal.value) + caplog.text


async def test_revoking_succeeds_only_if_the_gateway_has_no_such_key(gateway, http_server):
    await LiteLLM(gateway.url, ADMIN_KEY).revoke("cred_never_issued")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url, cause in [
            (f"{gateway.url}/elsewhere", "HTTP 404"),
            (http_server(lambda _: (200, "a login page")).url, "HTTP 200"),
            (http_server(lambda _: (503, None)).url, "HTTP 503"),
            (f"http://127.0.0.1:{closed.getsockname()[1]}", "cannot reach"),
        ]:
            with pytest.raises(arcp.InternalError, match=cause):
                await LiteLLM(url, ADMIN_KEY).revoke("cred_1")


@pytest.mark.parametrize(
    ("url", "key", "options"),
    [("a.test", "k", {}), ("https://a.test", None, {}), ("https://a.test", "k", {"models": []})],
)
def test_a_wrong_setting_is_refused(url, key, options):
    with pytest.raises(arcp.InvalidRequest):
        LiteLLM(url, key, key_options=options)


@pytest.mark.parametrize(
    ("url", "endpoint", "warned"),
    [
        ("http://gateway.invalid", None, True),
        ("https://gateway.invalid", "http://gateway.invalid/v1", True),
        ("https://gateway.invalid", None, False),
        ("http://127.0.0.1:4000", None, False),
    ],
)
def test_keys_that_would_cross_a_network_in_the_clear_are_warned_of(caplog, url, endpoint, warned):
    LiteLLM(url, ADMIN_KEY, endpoint=endpoint)
    assert ("unencrypted" in caplog.text) is warned
