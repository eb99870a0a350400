"""The tests that take `gateway` run against a real proxy if ARCP_TEST_LITELLM has its URL.

Start that proxy with a database, and with litellm.yaml from this folder.
"""

import asyncio
import os
import socket
import threading
import time
from datetime import datetime
from decimal import Decimal

import httpx
import pytest

import arcp
from arcp.litellm import LiteLLM, chat
from arcp.testing import ManualClock
from tests.authority.gateway import ADMIN_KEY, Gateway, failure
from tests.support.waiting import soon, until

FAST = {"model.use": ["fast/**"]}
HI = [{"role": "user", "content": "hi"}]
REAL = os.environ.get("ARCP_TEST_LITELLM")


class Proxy:
    """What an operator and the holder of a key can do with a proxy."""

    def __init__(self, url):
        self.url = url

    def provisioner(self, **key_options):
        return LiteLLM(self.url + "/", ADMIN_KEY, key_options=key_options)

    async def send(self, key, path, body=None):
        async with httpx.AsyncClient(verify=False, timeout=20, trust_env=False) as client:
            method, headers = "GET" if body is None else "POST", {"authorization": f"Bearer {key}"}
            return await client.request(method, self.url + path, json=body, headers=headers)

    async def admin(self, path, body=None):
        return (await self.send(ADMIN_KEY, path, body)).raise_for_status().json()

    async def info(self, credential):
        return (await self.admin(f"/key/info?key={credential.value}"))["info"]

    async def call(self, credential, model):
        """The type of the error, or "ok"."""
        body = {"model": model, "messages": HI}
        answer = (await self.send(credential.value, "/v1/chat/completions", body)).json()
        return answer["error"]["type"] if "error" in answer else "ok"

    async def sees_revoked(self, credential):
        async def refused():
            return (await self.send(credential.value, "/v1/models")).status_code == 401

        return await until(refused)


@pytest.fixture
def stand_in(http_server, monkeypatch):
    if not REAL:
        monkeypatch.setattr("arcp.litellm.reservations._PAUSES", (0.01, 0.01))
    gateway = Gateway()
    gateway.server = http_server(gateway)
    gateway.url = gateway.server.url
    return gateway


@pytest.fixture
def gateway(stand_in):
    return Proxy(REAL or stand_in.url)


async def test_a_key_is_bound_to_the_lease_and_dies_with_the_job(stage, gateway):
    stage = await stage(credentials=gateway.provisioner())
    held = await stage.start(lease=FAST, budget=["USD:0.50", "credits:3"], expires_in=600)
    (credential,) = held.job.credentials
    key = await gateway.info(credential)
    assert (key["models"], key["max_budget"]) == (["fast/*"], 0.5)
    assert key["metadata"]["arcp"]["job_id"] == held.job.id
    assert 540 < datetime.fromisoformat(key["expires"]).timestamp() - time.time() <= 600
    assert credential.constraints.keys() == {"model.use", "cost.budget", "expires_at"}
    assert await gateway.call(credential, "slow/a") == "key_model_access_denied"
    for model in ("fast/a", "fast/deep/b"):
        await chat(held.ctx, model, HI)
    assert await gateway.call(credential, "fast/a") == "budget_exceeded"
    held.end()
    assert await gateway.sees_revoked(credential)
    await gateway.provisioner().revoke(credential.id)


async def test_chat_charges_the_job_and_finds_the_money_that_others_spent(stage, gateway):
    stage = await stage(credentials=gateway.provisioner())
    ctx = (await stage.start(lease=FAST, budget="USD:0.50")).ctx
    assert (await chat(ctx, "fast/a", HI))["choices"][0]["message"]["content"] == "hi"
    assert ctx.budget == {"USD": Decimal("0.25")}
    with pytest.raises(arcp.PermissionDenied, match="the lease"):
        await chat(ctx, "slow/a", HI)
    (old,) = ctx.credentials
    rotated = await ctx.rotate_credential(old.id)
    assert await gateway.sees_revoked(old)
    assert await gateway.call(rotated, "fast/a") == "ok"
    calls = asyncio.gather(*(chat(ctx, "fast/a", HI) for _ in range(8)), return_exceptions=True)
    for refusal in await soon(calls):
        assert isinstance(refusal, arcp.BudgetExhausted) and "LiteLLM" in refusal.message


@pytest.mark.parametrize(
    ("model", "answers", "left"), [("fast/cheap", 8, "0.48"), ("fast/a", 2, 0)]
)
async def test_parallel_calls_fail_only_once_the_money_is_spent(
    stage, gateway, model, answers, left
):
    stage = await stage(credentials=gateway.provisioner())
    ctx = (await stage.start(lease=FAST, budget="USD:0.50")).ctx
    calls = asyncio.gather(*(chat(ctx, model, HI) for _ in range(8)), return_exceptions=True)
    kinds = [type(outcome) for outcome in await soon(calls)]
    assert (kinds.count(dict), kinds.count(arcp.BudgetExhausted)) == (answers, 8 - answers)
    assert round(ctx.budget["USD"], 9) == Decimal(left)


async def test_calls_wait_quietly_for_a_long_one_and_outlast_a_cancelled_one(stage, stand_in):
    stage = await stage(credentials=Proxy(stand_in.url).provisioner())
    ctx = (await stage.start(lease=FAST, budget="USD:1")).ctx
    stand_in.may_answer.clear()
    long = asyncio.ensure_future(chat(ctx, "fast/a", HI))
    await until(lambda: stand_in.keys[ctx.credentials[0].value]["reserved"])
    impatient, *others = [asyncio.ensure_future(chat(ctx, "fast/a", HI)) for _ in range(3)]
    await until(lambda: stand_in.refusals >= 9)
    done, _ = await asyncio.wait([impatient, *others], timeout=0.1)
    assert not done and (REAL or stand_in.refusals == 9)
    impatient.cancel()
    stand_in.may_answer.set()
    await soon(asyncio.gather(long, *others))
    assert ctx.budget == {"USD": Decimal("0.25")}


async def test_a_reservation_that_is_released_late_is_waited_for(stage, stand_in):
    stage = await stage(credentials=Proxy(stand_in.url).provisioner())
    ctx = (await stage.start(lease=FAST, budget="USD:1")).ctx
    late = [failure(422, "budget_exceeded", "Budget has been exceeded!")] * 2
    stand_in.server.handler = lambda request: late.pop() if late else stand_in(request)
    assert await chat(ctx, "fast/a", HI) and not late


async def test_the_gateways_default_period_does_not_renew_a_cap(stage, gateway):
    stage = await stage(credentials=gateway.provisioner())
    capped, free = [await stage.start(lease=FAST, budget=budget) for budget in ("USD:1", None)]
    assert (await gateway.info(capped.ctx.credentials[0]))["budget_duration"] is None
    assert (await gateway.info(free.ctx.credentials[0]))["budget_duration"] == "30d"


async def test_a_teams_key_opens_its_models_and_nothing_else(stage, gateway):
    server = {"url": f"{gateway.url}/nothing", "transport": "http"}
    server_id = (await gateway.admin("/v1/mcp/server", server))["server_id"]
    grants = {"models": ["fast/a"], "object_permission": {"mcp_servers": [server_id]}}
    team = (await gateway.admin("/team/new", grants))["team_id"]

    async def start(**options):
        provisioner = gateway.provisioner(team_id=team, **options)
        return (await (await stage(credentials=provisioner)).start(lease=FAST)).ctx

    async def sees_the_server(ctx):
        return server_id in (await gateway.send(ctx.credentials[0].value, "/v1/mcp/server")).text

    ctx = await start()
    assert await chat(ctx, "fast/a", HI)
    with pytest.raises(arcp.PermissionDenied, match="team_model_access_denied"):
        await chat(ctx, "fast/cheap", HI)
    for path in ("/mcp-rest/tools/list", "/v1/agents", "/key/info"):
        assert (await gateway.send(ctx.credentials[0].value, path)).status_code == 403
    assert not await sees_the_server(await start(key_type="llm_api"))
    as_the_team = {"mcp_servers": []}
    assert await sees_the_server(await start(key_type="llm_api", object_permission=as_the_team))


async def test_a_limit_that_the_gateway_cannot_set_is_warned_of_once(stage, stand_in, caplog):
    stand_in.version, stand_in.is_proxy_admin = (1, 84, 0), False
    stage = await stage(credentials=Proxy(stand_in.url).provisioner())
    await asyncio.gather(*(stage.start(lease=FAST, budget="USD:1") for _ in range(2)))
    assert [key["allowed_routes"] for key in stand_in.keys.values()] == [["llm_api_routes"]] * 2
    for remedy in ("a proxy admin's key", "upgrade it to 1.91.0", "default_key_generate_params"):
        assert caplog.text.count(remedy) == 1


async def test_a_job_without_models_gets_no_key_and_a_child_without_money_an_empty_one(
    stage, gateway
):
    stage = await stage(credentials=gateway.provisioner())
    for lease in ({}, {"model.use": []}):
        assert (await stage.start(lease=lease, budget="USD:1")).job.credentials == []
    parent = await stage.start(lease=FAST | {"agent.delegate": ["*"]}, budget="USD:1")
    (credential,) = (await stage.child(parent, lease=FAST)).ctx.credentials
    assert await gateway.call(credential, "fast/a") == "budget_exceeded"
    await parent.job.cancel()
    assert await gateway.sees_revoked(credential)


@pytest.mark.parametrize(
    ("expires_in", "error", "cause"),
    [(600, arcp.LeaseExpired, "with its lease"), (None, arcp.InternalError, "duration for keys")],
)
async def test_an_expired_key_is_named(stage, gateway, expires_in, error, cause):
    stage = await stage(credentials=gateway.provisioner())
    ctx = (await stage.start(lease=FAST, expires_in=expires_in)).ctx
    await gateway.admin("/key/update", {"key": ctx.credentials[0].value, "duration": "0s"})
    with pytest.raises(error, match=cause):
        await chat(ctx, "fast/a", HI)


@pytest.mark.parametrize(
    ("options", "longest", "lasts"),
    [({}, None, 30 * 86400), ({"duration": "60s"}, None, 60), ({}, 90, 90)],
)
async def test_in_memory_a_key_expires_within_the_operators_bounds(
    stage, stand_in, options, longest, lasts
):
    stand_in.longest = longest
    stage = await stage(credentials=LiteLLM(stand_in.url, ADMIN_KEY, key_options=options))
    (credential,) = (await stage.start(lease=FAST)).job.credentials
    expires = datetime.fromisoformat(stand_in.keys[credential.value]["expires"])
    assert lasts - 30 < expires.timestamp() - time.time() <= lasts
    assert "expires_at" not in credential.constraints


async def test_a_budget_over_the_gateways_upper_bound_refuses_the_submit(stage, gateway):
    stage = await stage(credentials=gateway.provisioner())
    with pytest.raises(arcp.InternalError, match="max_budget is over max limit") as refusal:
        await stage.start(lease=FAST, budget="USD:1001")
    assert not refusal.value.retryable


@pytest.mark.parametrize("pattern", ["fast/a|*", "fast/?*", "all-proxy-models"])
async def test_a_pattern_that_the_gateway_would_widen_is_refused(stage, stand_in, pattern):
    stage = await stage(credentials=LiteLLM(stand_in.url, ADMIN_KEY))
    with pytest.raises(arcp.InvalidRequest, match="more widely"):
        await stage.start(lease={"model.use": [pattern]})
    assert not stand_in.keys


async def test_a_strict_runtimes_key_opens_no_more_models_than_the_lease(stage, stand_in, gateway):
    stand_in.models += ["fast/*", "all-proxy-models"]
    stage = await stage(credentials=gateway.provisioner(), strict=True)
    (key,) = (await stage.start(lease={"model.use": ["fast/*", "*"]})).ctx.credentials
    assert (await gateway.info(key))["models"] == ["fast/a", "fast/cheap"]
    assert await gateway.call(key, "fast/a") == "ok"
    assert await gateway.call(key, "fast/deep/b") == "key_model_access_denied"
    with pytest.raises(arcp.InvalidRequest, match="matches no model"):
        await stage.start(lease={"model.use": ["*"]})


async def test_a_key_whose_reply_never_came_is_revoked(stage, stand_in):
    may_answer, made = threading.Event(), []

    def stalling(request):
        answer = stand_in(request)
        if request.path == "/key/generate":
            made.append(answer)
            may_answer.wait(20)
        return answer

    stand_in.server.handler = stalling
    limits = arcp.Limits(credential_timeout=1)
    stage = await stage(credentials=LiteLLM(stand_in.url, ADMIN_KEY), limits=limits)
    with pytest.raises(arcp.InternalError, match="credential_timeout"):
        await stage.start(lease=FAST)
    await until(lambda: made and not stand_in.keys)
    may_answer.set()


@pytest.mark.parametrize("key", ["wrong-key-0123456789", "sk-wrong-0123456789"])
async def test_a_wrong_admin_key_is_named_but_not_shown(stage, gateway, caplog, key):
    stage = await stage(credentials=LiteLLM(gateway.url, key))
    with pytest.raises(arcp.InternalError, match="HTTP 401") as refusal:
        await stage.start(lease=FAST)
    await until(lambda: "cannot revoke" in caplog.text)
    shown = str(refusal.value) + "".join(caplog.messages)
    assert not refusal.value.retryable and key[:4] not in shown


async def test_other_refusals_give_their_cause_and_no_key(stage, stand_in):
    stage = await stage(credentials=LiteLLM(stand_in.url, ADMIN_KEY))
    ctx, secret = (await stage.start(lease=FAST)).ctx, "c2cf4d2a" * 8
    for answer, cause, retryable in [
        (
            failure(429, "throttling_error", f"Rate limit exceeded for api_key: {secret}."),
            "Rate",
            True,
        ),
        (failure(500, None, f"OpenAIException - no such Bearer {secret[:20]}"), "no such", True),
        (failure(401, None, f"litellm.AuthenticationError: {secret[:20]}"), "provider", False),
        ((403, {"detail": "Virtual key is not allowed to call this route."}), "this route", False),
        ((200, "a login page"), "something else", False),
    ]:
        stand_in.server.handler = lambda _, answer=answer: answer
        with pytest.raises(arcp.InternalError, match=cause) as refusal:
            await chat(ctx, "fast/a", HI)
        assert refusal.value.retryable is retryable and secret[:8] not in refusal.value.message
    stand_in.server.handler = stand_in


async def test_revoking_succeeds_only_if_the_gateway_has_no_such_key(gateway, http_server):
    await gateway.provisioner().revoke("cred_never_issued")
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


async def test_a_key_is_revoked_once_an_outage_is_over(stage, stand_in):
    clock = ManualClock()
    stage = await stage(credentials=LiteLLM(stand_in.url, ADMIN_KEY), clock=clock)
    held = await stage.start(lease=FAST)
    stand_in.server.handler = lambda _: (502, None)
    held.end()
    await until(lambda: clock.advance(1) or stage.served.node.stats.unrevoked)
    stand_in.server.handler = stand_in
    await until(lambda: clock.advance(10) or not stand_in.keys)


async def test_an_old_gateway_is_refused_at_the_start_or_once_it_is_up(stage, stand_in):
    stand_in.version, too_old = (1, 83, 14), r"LiteLLM 1\.83\.14 .* upgrade it to 1\.84\.0"
    with pytest.raises(arcp.InvalidRequest, match=too_old):
        await stage(credentials=LiteLLM(stand_in.url, ADMIN_KEY))
    stand_in.server.handler = lambda _: (503, None)
    started = await stage(credentials=LiteLLM(stand_in.url, ADMIN_KEY))
    stand_in.server.handler = stand_in
    with pytest.raises(arcp.InvalidRequest, match=too_old):
        await started.start(lease=FAST)
    stand_in.version = (1, 100, 0)
    assert (await started.start(lease=FAST)).job.credentials


@pytest.mark.parametrize("state", ["down", "silent"])
async def test_a_gateway_that_does_not_answer_stops_no_start(stage, monkeypatch, state):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("arcp.litellm.keys._VERSION_PATIENCE", 0.1)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if state == "silent":
            port.listen()
        url = f"http://127.0.0.1:{port.getsockname()[1]}"
        started = await soon(stage(credentials=LiteLLM(url, ADMIN_KEY)))
        assert await soon(started.session.invoke("echo", 1)) == 1


def test_a_key_in_the_place_of_the_url_is_not_shown():
    with pytest.raises(arcp.InvalidRequest, match="a URL") as refusal:
        LiteLLM(ADMIN_KEY, "https://a.test")
    assert ADMIN_KEY not in refusal.value.message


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
