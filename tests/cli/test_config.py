import asyncio
import dataclasses
import inspect
import re
import time
from pathlib import Path

import jwt
import pytest

import arcp
from arcp.cli.exits import Failure
from arcp.cli.hosting import config, overrides
from arcp.testing import sample_runtime
from tests.support.serving import ROOT
from tests.support.waiting import soon


def load(toml, **flags):
    Path("arcp.toml").write_text(toml)
    return config.load(None, flags)


def configured(toml, **own):
    runtime = sample_runtime(**own)
    overrides.apply(runtime, load(toml))
    return runtime


def test_flags_override_variables_then_the_file_then_the_app(monkeypatch):
    monkeypatch.setenv("ARCP_TTL", "2m")
    monkeypatch.setenv("ARCP_HEARTBEAT", "2m")
    monkeypatch.setenv("ARCP_LIMITS_INPUT_SIZE", "2 KiB")
    monkeypatch.setenv("ARCP_TOKENS", "alice=a==, bob=b")
    file = 'ttl = 3\nheartbeat = 3\nresume-window = "3s"\n[limits]\nframe_size = "3MB"'
    own = dict.fromkeys(("ttl", "heartbeat", "resume_window", "input_timeout"), 4)
    runtime = arcp.Runtime(**own, limits=arcp.Limits(depth=4, frame_size=4))
    overrides.apply(runtime, load(file, ttl="1h", heartbeat=None))
    settings = runtime._host.settings
    assert [getattr(settings, name) for name in own] == [3600, 120, 3, 4]
    assert settings.limits == arcp.Limits(depth=4, frame_size=3_000_000, input_size=2048)
    assert settings.tokens == {"a==": "alice", "b": "bob"}


def test_every_setting_that_is_data_can_be_configured_and_is_documented():
    schema, page = config._schema(Path()), (ROOT / "docs/configuration.md").read_text()
    assert inspect.signature(arcp.Runtime).parameters.keys() - schema.keys() <= {
        *("auth", "credentials", "clock")
    }
    assert schema["policy"].keys() == {field.name for field in dataclasses.fields(arcp.Policy)}
    keys = [key for key, reader in schema.items() if callable(reader)]
    assert [
        key for key in [*keys, *schema["jwt"], *schema["policy"]] if f"`{key}`" not in page
    ] == []


def test_the_manual_s_examples_load(monkeypatch):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/configuration.md").read_text(), re.S)
    assert examples
    for example in examples:
        for name in re.findall(r'env = "(\w+)"', example):
            monkeypatch.setenv(name, "postgresql://db/arcp" if "URL" in name else name.lower())
        for name in re.findall(r'file = "(.+?)"', example):
            Path(name).write_text(name)
        configured(example)


def test_paths_start_from_the_file_and_secrets_can_live_elsewhere(tmp_path, monkeypatch):
    (etc := tmp_path.resolve() / "etc").mkdir()
    (etc / "key").write_text("from a file\r\n", encoding="utf-16")
    monkeypatch.setenv("BOB", "from a variable")
    (etc / "a.toml").write_text(
        'store = "sqlite:///jobs.db"\nsecret_key = { file = "key" }\n'
        'tokens.bob = [{ env = "BOB" }, "old"]\npolicy.lease.fs.read = "data/**"'
    )
    assert config.load(etc / "a.toml", {}) == {
        "store": f"sqlite:///{etc}/jobs.db",
        "secret_key": "from a file",
        "tokens": {"from a variable": "bob", "old": "bob"},
        "policy": {"lease": {"fs.read": [f"{etc}/data/**"]}},
    }


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("resume_windw = 5", "unknown key resume_windw; did you mean resume_window?"),
        ("[limits]\nframesize = 5", "limits.framesize; did you mean frame_size?"),
        ("[limits]\nttl = 5", "above the first [table]"),
        ('[tokens]\nstore = "memory"', "above the first [table]"),
        ("frame_size = 5", "under [limits]"),
        ("[policies.alice.limits]\nsessions = 1", "[limits] is a table of its own"),
        ("[agents.one]\nconcurrency = 2", "as @runtime.agent(concurrency=2)"),
        ('[policy]\nrate = "5/s"', "belong in the app"),
        ("max_running = 1\nmax-running = 2", "twice"),
        ("ttl = 10m", "line 1, column 9): text needs quotes"),
        ("ttl = “10m”", "curly quote"),
        ("ttl = true", "ttl: expected a duration"),
        ("ttl = -1", "ttl: expected a duration"),
        ("port = 70000", "0 to 65535"),
        ('max_running = "1.000"', "whole number"),
        ('[limits]\nframe_size = "64M"', "64MB"),
        ("limits = 5", "must be a table"),
        ('tls_cert = "C:\\temp\\new.pem"', "single quotes"),
        ("[tokens]", "there is none"),
        ("tokens.a = 987654", 'a: expected "text"'),
        ('tokens = { a = "987654", b = "987654" }', "a and b have the same token"),
        ('tokens.a = "${A}"', '{ env = "A" }'),
        ('tokens.a = "$TOKEN_OF_A"', "not expanded"),
        ('tokens.a = "${A:-}"', "not expanded"),
        ('tokens.a = "Bearer "', "no token after"),
        ('tokens = { env = "TOKENS" }', "needs a principal"),
        ('tokens = { file = "tokens.txt" }', "needs a principal"),
        ('tokens = [{ env = "A=B" }]', "PRINCIPAL=TOKEN"),
        ('[tokens]\nlog-level = "debug"', "above the first [table]"),
        ('[tokens]\naudience = "0b7e3c1a-44aa-4c5e-9f00-1d2c3b4a5e6f"', "under [jwt]"),
        ('[tokens]\nwatch = ["*"]', "under [policy]"),
        ('tokens.a.env = "sk-987654"', "takes a variable's name"),
        ('store.file = "postgresql://me:987654@db/jobs"', "not a URL"),
        ('store = "postgresql://me:987654\\t@db/jobs"', "control characters"),
        ('jwt.jwks_url = ["https://me:987654@a.test"]', "expected a URL"),
        ('secret_key = "987654\nport = 1', "not TOML"),
        ('tokens.a.env = "NOT_SET"', "NOT_SET is not set"),
        ('[tokens]\na.b = "987654"', "with a dot"),
        ("[tokens]\na = x987654", "line 2"),
        ('policy.budget = "5"', "[policy]: a budget is"),
        ('tokens.alice = "a"\npolicies.alise.watch = "*"', "did you mean alice?"),
    ],
)
def test_a_mistake_is_named_and_no_secret_shown(toml, message):
    with pytest.raises(Failure) as refusal:
        configured(toml)
    assert message in refusal.value.message
    assert "987654" not in refusal.value.message


def test_a_principal_with_a_real_token_may_share_its_name_with_a_policy_s_key():
    assert load('tokens.agents = "0123456789abcdef"')["tokens"] == {"0123456789abcdef": "agents"}


def test_foreign_variables_pass_and_a_misspelt_one_is_noted(monkeypatch, capsys):
    monkeypatch.setenv("ARCP_PORT", "tcp://service:7777")
    monkeypatch.setenv("ARCP_TOKEN", "a client's")
    monkeypatch.setenv("ARCP_STORE", "")
    monkeypatch.setenv("ARCP_MAX_RUNING", "5")
    assert config.load(None, {}) == {}
    warning = "arcp: ARCP_MAX_RUNING is ignored; did you mean ARCP_MAX_RUNNING?\n"
    assert capsys.readouterr().err == warning


def test_a_variable_for_a_policy_is_noted(monkeypatch, capsys):
    monkeypatch.setenv("ARCP_POLICY_MAX_RUNNING", "1")
    assert config.load(None, {}) == {}
    assert "ARCP_POLICY_MAX_RUNNING is ignored; set policies in" in capsys.readouterr().err


async def test_a_principal_s_policy_is_laid_over_the_default(serve):
    served = await serve(
        configured(
            'tokens = { alice = "a", bob = "b" }\n'
            'policy = { agents = "echo", budget = "usd:5" }\npolicies.alice.agents = ["*"]'
        )
    )
    alice, bob = await served.connect(token="a"), await served.connect(token="b")
    assert (await alice.submit("ticker")).lease == {"cost.budget": ["USD:5"]}
    assert await bob.invoke("echo", 1) == 1
    with pytest.raises((arcp.PermissionDenied, arcp.AgentNotAvailable)):
        await bob.submit("ticker")


async def test_a_jwt_names_the_principal(serve):
    key = "k" * 32
    served = await serve(configured(f'[jwt]\nkey = "{key}"\naudience = "arcp"'))
    claims = {"sub": "carol", "aud": "arcp", "exp": time.time() + 600}
    session = await served.connect(token=jwt.encode(claims, key))
    assert (await (await session.submit("echo")).info()).principal == "carol"
    with pytest.raises(arcp.Unauthenticated):
        await served.connect(token=jwt.encode(claims | {"aud": "other"}, key))


def test_a_durable_agent_s_settings_take_durations_and_sizes():
    limits = '[limits]\nstep_size = "1MiB"\ninbox_size = "2 kB"\ninbox_messages = 3'
    settings = configured(f'unload_after = "2m"\n{limits}')._host.settings
    assert settings.unload_after == 120
    assert settings.limits == arcp.Limits(step_size=2**20, inbox_size=2000, inbox_messages=3)
    assert configured("unload_after = 0")._host.settings.unload_after == 0


async def test_a_policy_s_max_running_queues_the_rest(serve):
    async def waits(input):
        await asyncio.Event().wait()

    runtime = configured("policy.max_running = 1")
    runtime.agent(waits)
    session = await (await serve(runtime)).connect()
    running, queued = await session.submit("waits"), await session.submit("echo", 1)
    assert (await queued.info()).status == "pending"
    await running.cancel()
    assert await soon(queued.result()) == 1
