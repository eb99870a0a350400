"""A job's key is masked without harm to what carries it, whatever the key looks like."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arcp
from arcp import events
from arcp.runtime.jobs.credentials import HeldCredentials
from arcp.testing import Harness
from tests.support.waiting import collect, soon

DIGITS = "12345678"


def credential(value):
    return arcp.Credential(id="a", scheme="bearer", value=value, endpoint="https://x.test")


class Fixed:
    def __init__(self, value):
        self._value = value

    async def issue(self, request):
        return credential(self._value)

    async def revoke(self, id):
        pass


@pytest.fixture
def keyed(stage):
    async def start(value):
        return await (await stage(credentials=Fixed(value))).start()

    return start


@pytest.mark.parametrize("padding", [0, 1_100_000], ids=["inline", "in chunks"])
async def test_a_number_that_has_a_keys_digits_stays_whole(keyed, padding):
    held = await keyed(DIGITS)
    await held.ctx.metric("loss", 0.123456789, DIGITS)
    await held.ctx.progress(int(DIGITS))
    held.end([123456789, DIGITS, int(DIGITS), " " * padding])
    assert (await soon(held.job.result()))[:3] == [123456789, "[credential]", "[credential]"]
    metric, progress, *_ = await collect(held.job.events())
    assert (metric.value, metric.unit) == (0.123456789, "[credential]")
    assert DIGITS not in repr(progress)


async def test_an_error_that_has_a_keys_digits_is_reported(keyed):
    held = await keyed(DIGITS)
    held.end(arcp.InvalidRequest(DIGITS, details={"order": 123456789}))
    with pytest.raises(arcp.InvalidRequest, match=r"\[credential\]") as failed:
        await soon(held.job.result())
    assert failed.value.details == {"order": 123456789}


async def test_a_step_that_has_a_keys_digits_is_replayed():
    runtime = arcp.Runtime(credentials=Fixed(DIGITS), unload_after=0)

    @runtime.agent(durable=True)
    async def order(_: None, ctx: arcp.Context):
        made = await ctx.step("make", lambda: [123456789, DIGITS])
        await ctx.sleep(60)
        return made

    async with Harness() as harness:
        job = await (await harness.connect(runtime)).submit("order")
        await harness.advance(60)
        assert await soon(job.result()) == [123456789, "[credential]"]


@pytest.mark.parametrize("call", ["log", "ask"])
async def test_an_event_is_measured_with_its_masks(keyed, call):
    held = await keyed(DIGITS)
    with pytest.raises(arcp.InvalidRequest, match="an event takes at most"):
        await soon(getattr(held.ctx, call)(DIGITS * 1000 + " " * 1_030_000))
    assert await held.events() == []


async def test_a_key_that_json_escapes_is_masked_in_plain_text_too(keyed):
    held = await keyed(key := 'pass"word\\1')
    await held.ctx.log(key)
    await held.ctx.write(f"{key} {json.dumps(key)}")
    assert [one.message for one in await held.events(events.Log)] == ["[credential]"]
    assert await soon(held.job.result()) == '[credential] "[credential]"'


@settings(max_examples=40)
@given(st.data(), st.sampled_from([DIGITS, "n1234567", '"1234567', "1234567\\", "\\n234567"]))
def test_masked_json_is_json_without_the_key(data, key):
    parts = [key, key[1:], key[2:], key[:-1], "\n", "\x12", "\\", '"']
    texts = data.draw(st.lists(st.lists(st.sampled_from(parts), max_size=4).map("".join)))
    masked = HeldCredentials({"a": credential(key)}, None).redact_json(
        json.dumps([123456789, *texts]).encode()
    )
    number, *read = json.loads(masked)
    assert number == 123456789 and not any(key in text for text in read)
    if key.isalnum():
        assert read == [text.replace(key, "[credential]") for text in texts]
