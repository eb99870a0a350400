"""A step's failure is recorded like its value, and `Retry` tries it again."""

import asyncio
import subprocess
from dataclasses import dataclass
from decimal import Decimal
from http import HTTPStatus

import httpx
import pydantic
import pytest

import arcp
from arcp.runtime.rules import recorded_errors
from arcp.runtime.rules.retry import pause_after
from tests.durable.deployment import answer, failure, question, waiting_for, warnings
from tests.support.waiting import soon, until

AT_ONCE = {"unload_after": 0}


class Declined(Exception):
    def __init__(self, *, code, card):
        super().__init__(f"declined: {code}")
        self.code, self.card = code, card


def refused():
    request = httpx.Request("GET", "http://example.invalid/")
    return httpx.HTTPStatusError("busy", request=request, response=httpx.Response(429))


@pytest.mark.parametrize(
    "error",
    [
        KeyError("k"),
        Declined(code=51, card={"last": (4, 2), 1: None}),
        FileNotFoundError(2, "No such file", "/a"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        subprocess.CalledProcessError(3, ["ls"], b"out"),
        arcp.PermissionDenied("no", details={"target": "x"}),
        TimeoutError(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_comes_back_as_it_was(error):
    rebuilt, whole = recorded_errors.rebuild(recorded_errors.encode(error))
    assert whole and type(rebuilt) is type(error)
    assert (str(rebuilt), rebuilt.args, vars(rebuilt)) == (str(error), error.args, vars(error))


def test_a_group_comes_back_with_its_members():
    group = ExceptionGroup("both", [KeyError("k"), Declined(code=1, card=None)])
    rebuilt, whole = recorded_errors.rebuild(recorded_errors.encode(group))
    assert whole and rebuilt.subgroup(Declined).exceptions[0].code == 1


def test_an_attribute_with_no_json_form_keeps_its_numbers_and_says_what_is_lost():
    rebuilt, whole = recorded_errors.rebuild(recorded_errors.encode(refused()))
    assert not whole and type(rebuilt) is httpx.HTTPStatusError
    assert rebuilt.response.status_code == 429
    with pytest.raises(AttributeError, match="'headers' was not recorded"):
        _ = rebuilt.response.headers


def test_a_class_that_is_gone_gives_its_nearest_base():
    data = recorded_errors.encode(KeyError("k")).replace(b'"KeyError"', b'"Gone"')
    rebuilt, whole = recorded_errors.rebuild(data)
    assert not whole and type(rebuilt) is LookupError


async def test_an_exception_class_of_the_agents_own_is_caught_again(deployment):
    async def local(input, ctx):
        class Mine(Exception):
            pass

        def fail():
            raise Mine

        try:
            await ctx.step("fail", fail)
        except Mine:
            return await ctx.ask("One?") + await ctx.ask("Two?")

    await deployment.start(local, durable=True, settings=AT_ONCE)
    job = await deployment.submit(local)
    for prompt in ("One?", "Two?"):
        await question(job, prompt)
        await deployment.unloaded(job)
        await answer(job, prompt, "y")
    assert await soon(job.result()) == "yy"


@pytest.mark.parametrize("then_succeeds", [False, True])
async def test_under_retries_a_step_runs_again_only_if_its_error_is_needed(
    deployment, then_succeeds
):
    tries = []

    def call():
        tries.append(1)
        if len(tries) != 2 or not then_succeeds:
            raise refused()

    async def caller(input, ctx):
        try:
            await ctx.step("call", call)
        except httpx.HTTPStatusError as error:
            seen = await ctx.step("call", call) if then_succeeds else error.response.reason_phrase
        await ctx.ask("Go on?")
        return seen

    await deployment.start(caller, retries=1)
    job = await deployment.submit(caller)
    await question(job, "Go on?")
    await deployment.restart()
    await answer(job, "Go on?", "y")
    assert await soon(job.result()) == (None if then_succeeds else "Too Many Requests")
    assert len(tries) == 2


async def test_a_retrys_pauses_are_durable_sleeps(deployment):
    tries = []

    def flaky():
        tries.append(deployment.clock.now())
        if len(tries) < 3:
            raise ConnectionError("reset")
        return "through"

    async def caller(input, ctx):
        return await ctx.step("call", flaky, retry=arcp.Retry(3, delay=100, max_delay=150))

    await deployment.start(caller, durable=True, settings=AT_ONCE)
    job = await deployment.submit(caller)
    for count, longest in enumerate((100, 150), 1):
        await until(lambda count=count: len(tries) == count)
        await deployment.unloaded(job)
        await waiting_for(job, "timer")
        wake_at = (await deployment.node.store.jobs.get(job.id)).wake_at
        assert longest / 2 <= wake_at - tries[-1] <= longest
        await deployment.restart(crash=True)
        deployment.clock.advance(longest)
    assert await soon(job.result()) == "through" and len(tries) == 3
    assert len(await warnings(job)) == 2


@pytest.mark.parametrize("options", [{}, {"retries": 1}, {"durable": True}])
@pytest.mark.parametrize(("raises", "count"), [(ConnectionError, 3), (KeyError, 1), (None, 1)])
async def test_retry_counts_all_tries_and_only_its_own_errors(deployment, options, raises, count):
    tries = []

    def flaky():
        tries.append(1)
        if raises is None:
            return object()
        raise raises

    async def caller(input, ctx):
        on = (ConnectionError, arcp.ARCPError)
        await ctx.step("call", flaky, retry=arcp.Retry(3, delay=0, on=on))

    await deployment.start(caller, **options)
    error = await failure(await deployment.submit(caller))
    assert len(tries) == count and (raises.__name__ if raises else "JSON") in error.message


async def test_a_changed_retry_does_not_undo_what_a_job_decided(deployment):
    attempts, tries = [1], []

    def fail():
        tries.append(1)
        raise ConnectionError

    async def caller(input, ctx):
        try:
            await ctx.step("call", fail, retry=arcp.Retry(attempts[0], delay=0))
        except ConnectionError:
            return await ctx.ask("By hand?")

    await deployment.start(caller, durable=True)
    job = await deployment.submit(caller)
    await question(job, "By hand?")
    attempts[0] = 5
    await deployment.restart()
    await answer(job, "By hand?", "y")
    assert await soon(job.result()) == "y" and len(tries) == 1


@pytest.mark.parametrize(
    "options",
    [{"attempts": 0}, {"attempts": 1.5}, {"delay": -1}, {"factor": 0.5}, {"on": "KeyError"}],
    ids=str,
)
def test_a_bad_retry_is_refused_by_name(options):
    with pytest.raises(arcp.InvalidRequest, match=next(iter(options))):
        arcp.Retry(**{"attempts": 2} | options)


def test_a_pause_never_passes_max_delay():
    assert 30 <= pause_after(arcp.Retry(10**6), 10**6) <= 60


async def test_a_value_that_is_too_large_fails_that_job_alone(deployment, mode):
    async def maker(size, ctx):
        return len(await ctx.step("make", lambda: "x" * size))

    await deployment.start(maker, **mode, settings={"limits": arcp.Limits(step_size=1000)})
    large, small = await asyncio.gather(deployment.submit(maker, 1000), deployment.submit(maker, 9))
    error = await failure(large)
    assert "step 'make'" in error.message and "step_size limit of 1000" in error.message
    assert await soon(small.result()) == 9


@dataclass
class Point:
    x: int


async def test_type_gives_a_lambdas_value_its_class(deployment):
    async def maker(input, ctx):
        return (await ctx.step("make", lambda: Point(1), type=Point)).x

    await deployment.start(maker, durable=True)
    assert await soon(deployment.session.invoke("maker")) == 1


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda ctx: ctx.step("s", asyncio.sleep(0)), "takes a function"),
        (lambda ctx: ctx.step("s", int, retry=3), "arcp.Retry"),
        (lambda ctx: ctx.step("s", int, key=object()), "the key of step 's'"),
        (lambda ctx: ctx.step("s", int, type=str | bytes), "the type of step 's'"),
        (lambda ctx: ctx.sleep(-1), "duration"),
        (lambda ctx: ctx.receive(timeout="soon"), "timeout"),
        (lambda ctx: ctx.changed(None), "named by text"),
    ],
)
async def test_a_bad_call_is_refused_by_name(deployment, call, problem):
    async def wrong(input, ctx):
        await call(ctx)

    await deployment.start(wrong, durable=True)
    error = await failure(await deployment.submit(wrong))
    assert isinstance(error, arcp.InvalidRequest) and problem in error.message


class Reply(pydantic.BaseModel):
    count: int


async def test_a_handler_sees_the_same_error_at_each_replay(deployment):
    def parse():
        return Reply(count="many")

    def decline():
        raise Declined(code=HTTPStatus.NOT_FOUND, card=Decimal("2.5"))

    async def cancelled():
        task = asyncio.create_task(asyncio.sleep(60))
        task.cancel()
        await task

    async def handler(input, ctx):
        try:
            await ctx.step("parse", parse)
        except pydantic.ValidationError as error:
            hint = await ctx.step("ask again", str.upper, f"{error} {error.errors()[0]['loc']}")
        try:
            await ctx.step("pay", decline)
        except Declined as error:
            same = error.code is HTTPStatus.NOT_FOUND and error.card == Decimal("2.5")
        (ended,) = await asyncio.gather(ctx.step("wait", cancelled), return_exceptions=True)
        await ctx.ask("Go on?")
        return hint, same, type(ended).__name__

    await deployment.start(handler, durable=True, settings=AT_ONCE)
    job = await deployment.submit(handler)
    await deployment.unloaded(job)
    await answer(job, "Go on?", "y")
    hint, same, ended = await soon(job.result())
    assert "VALID INTEGER" in hint and "('COUNT',)" in hint and same and ended == "CancelledError"


def test_a_secret_in_an_errors_bytes_is_not_stored():
    error = subprocess.CalledProcessError(1, ["curl"], stderr=b"key secret")
    data = recorded_errors.encode(error, lambda text: text.replace(b"secret", b"-"))
    assert recorded_errors.rebuild(data)[0].stderr == b"key -"


@pytest.mark.parametrize("options", [{}, {"durable": True}])
async def test_a_step_that_has_streamed_is_not_tried_again(deployment, options):
    async def streamer(input, ctx):
        async def download():
            await ctx.write("hello ")
            raise ConnectionError("reset")

        await ctx.step("download", download, retry=arcp.Retry(3, delay=0))

    await deployment.start(streamer, **options)
    job = await deployment.submit(streamer)
    assert "ConnectionError" in (await failure(job)).message
    assert await warnings(job) == [
        "step 'download' has streamed part of the result, so it is not tried again"
    ]
