"""Plays scenarios with the official Python SDK's client. Run it with that SDK's interpreter.

Each line of stdin has a URL, a scenario, and `budget` or `plain`;
each gets a line of JSON on stdout: null, or the traceback of its failure.
"""

import asyncio
import json
import sys
import time
import traceback
import uuid
from contextlib import AsyncExitStack, contextmanager

import arcp
from arcp.client import ARCPClient


@contextmanager
def raises(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"no {kind.__name__} was raised")


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def logs(handle):
    return [event["body"]["message"] async for event in handle.events() if event["kind"] == "log"]


def ticks(n):
    return [f"tick {index}" for index in range(n)]


async def outcome(client, agent, input=None, **more):
    try:
        return (await (await client.submit(agent=agent, input=input, **more)).done).result
    except arcp.ARCPError as error:
        return error.code


class Tap:
    """A transport that keeps what it receives: after a resume, this client has no handles."""

    def __init__(self, transport):
        self._transport = transport
        self.frames = []

    def __getattr__(self, name):
        return getattr(self._transport, name)

    async def recv(self):
        self.frames.append(await self._transport.recv())
        return self.frames[-1]

    async def wait_for(self, type):
        await until(lambda: any(frame["type"] == type for frame in self.frames))
        return next(frame for frame in self.frames if frame["type"] == type)

    def logs(self):
        return [f["payload"]["body"]["message"] for f in self.frames if f["type"] == "job.event"]


class Scenarios:
    def __init__(self, url, budget, stack):
        self._url, self._budget, self._stack = url, budget, stack

    async def _open(self, token="secret", resume=None, features=None):
        tap = Tap(await arcp.WebSocketTransport.connect(self._url))
        client = ARCPClient(
            client=arcp.ClientInfo(name="any", version="1"),
            token=token,
            handshake_timeout_sec=20,
            features=features,
        )
        self._stack.push_async_callback(client.close)
        await (client.resume(tap, resume=resume) if resume else client.connect(tap))
        client.tap = tap
        return client

    async def _submit(self, client, agent, input, **more):
        lease = {"cost.budget": ["USD:5.00"]} if self._budget else None
        handle = await client.submit(agent=agent, input=input, lease_request=lease, **more)
        if self._budget:
            assert arcp.parse_budget_amount(handle.budget["USD"]) == ("USD", 5), handle.budget
        return handle

    async def _resume(self, client, seq):
        await client.tap.close()
        token = client.welcome.resume_token
        point = arcp.SessionResume(
            session_id=client.session_id, resume_token=token, last_event_seq=seq
        )
        again = await self._open(resume=point)
        assert again.session_id == client.session_id
        assert again.welcome.resume_token != token
        return again

    async def handshake(self):
        client = await self._open()
        assert set(client.negotiated_features) == set(arcp.V1_1_FEATURES)
        assert "echo" in [agent.name for agent in client.welcome.capabilities.agents]

    async def bad_token(self):
        with raises(arcp.UnauthenticatedError):
            await self._open("wrong")

    async def echo(self, client=None):
        handle = await self._submit(client or await self._open(), "echo", {"a": [1, "é"]})
        assert (await handle.done).result == {"a": [1, "é"]}

    async def events(self):
        handle = await self._submit(await self._open(), "ticker", {"n": 3})
        assert await logs(handle) == ticks(3)
        assert (await handle.done).result == {"n": 3}

    async def unknown_agent(self):
        with raises(arcp.AgentNotAvailableError):
            await self._submit(await self._open(), "nobody", {})

    async def agent_error(self):
        handle = await self._submit(await self._open(), "fail", {})
        with raises(arcp.InternalError):
            await handle.done

    async def cancel(self):
        client = await self._open()
        handle = await self._submit(client, "sleep", {"seconds": 600})
        await client.cancel_job(handle.job_id)
        with raises(arcp.CancelledError):
            await handle.done
        await self.echo(client)

    async def streamed_result(self):
        handle = await self._submit(await self._open(), "blob", {"bytes": 3_000_000})
        assert len(await handle.collect_chunks()) == (await handle.done).result_size == 3_000_000

    async def listing(self):
        client = await self._open()
        handle = await self._submit(client, "sleep", {"seconds": 600})
        page = await client.list_jobs(filter=arcp.ListJobsFilter(status=("pending", "running")))
        assert handle.job_id in [job.job_id for job in page.jobs]

    async def live_subscription(self, history=False):
        client, watcher, gate = await self._open(), await self._open(), str(uuid.uuid4())
        handle = await self._submit(client, "gated", gate)
        await client.tap.wait_for("job.event")
        watched = (await watcher.subscribe(handle.job_id, history=history)).handle
        await (await client.submit(agent="release", input=gate)).done
        assert await logs(watched) == ["before", "after"][0 if history else 1 :]
        assert (await watched.done).result == (await handle.done).result == "through"

    async def subscription_with_history(self):
        await self.live_subscription(history=True)

    async def resume_with_replay(self):
        client = await self._open()
        await (await self._submit(client, "ticker", {"n": 3})).done
        again = await self._resume(client, 1)
        assert (await again.tap.wait_for("job.result"))["payload"]["result"] == {"n": 3}
        assert again.tap.logs() == ticks(3)[1:]
        await self.echo(again)
        assert again.latest_event_seq == 5

    async def resume_of_a_running_job(self):
        client, gate = await self._open(), str(uuid.uuid4())
        handle = await self._submit(client, "gated", gate)
        await until(lambda: client.latest_event_seq)
        again = await self._resume(client, client.latest_event_seq)
        await (await (await self._open()).submit(agent="release", input=gate)).done
        assert (await again.tap.wait_for("job.result"))["job_id"] == handle.job_id
        assert again.tap.logs() == ["after"]
        await self.echo(again)

    async def whole_stream_during_a_replay(self):
        size = 6_000_000
        for repeats in (False, True):
            submit = {"agent": "blob", "input": {"bytes": size}, "idempotency_key": f"k{repeats}"}
            client = await self._open()
            first = await client.submit(**submit)
            await first.done
            again = await self._resume(client, 1)
            if repeats:
                handle = await again.submit(**submit)
            else:
                handle = (await again.subscribe(first.job_id, history=True)).handle
            assert len(await handle.collect_chunks()) == size

    async def two_subscriptions_at_once(self):
        owner, client, gate = await self._open(), await self._open(), str(uuid.uuid4())
        job = await owner.submit(agent="gated", input=gate)
        both = asyncio.gather(*(client.subscribe(job.job_id) for _ in range(2)))
        asyncio.get_running_loop().call_soon(time.sleep, 0.1)  # So the replies come together.
        first, second = await both
        await owner.submit(agent="release", input=gate)
        with raises(arcp.DuplicateKeyError):
            await first.handle.done
        assert (await second.handle.done).result == "through"

    async def repeated_key(self):
        client, key = await self._open(), str(uuid.uuid4())
        first = await self._submit(client, "echo", 1, idempotency_key=key)
        await first.done
        for session in (client, await self._open()):
            repeat = await self._submit(session, "echo", 1, idempotency_key=key)
            assert (repeat.job_id, (await repeat.done).result) == (first.job_id, 1)

    async def conflicting_key(self):
        client, key = await self._open(), str(uuid.uuid4())
        await (await self._submit(client, "echo", 1, idempotency_key=key)).done
        with raises(arcp.DuplicateKeyError):
            await self._submit(client, "echo", 2, idempotency_key=key)

    async def ping(self):
        client = await self._open()  # it has no call for a ping
        payload = {"nonce": "n1", "sent_at": "2030-01-01T00:00:00+00:00"}
        await client.tap.send(
            {"id": "01ARZ3NDEKTSV4RRFFQ69G5FAV", "type": "session.ping", "payload": payload}
        )
        assert (await client.tap.wait_for("session.pong"))["payload"]["ping_nonce"] == "n1"
        await self.echo(client)

    async def ack(self):
        client = await self._open()
        await self.echo(client)
        await client.ack(client.latest_event_seq)
        await self.echo(client)
        assert "session.error" not in [frame["type"] for frame in client.tap.frames]

    async def close(self):
        client, gate = await self._open(), str(uuid.uuid4())
        handle = await self._submit(client, "gated", gate)
        await client.close()
        other = await self._open()
        watched = (await other.subscribe(handle.job_id)).handle
        await other.submit(agent="release", input=gate)
        assert (await watched.done).result == "through"

    async def timeout(self):
        client = await self._open()
        handle = await self._submit(client, "sleep", {"seconds": 600}, max_runtime_sec=1)
        with raises(arcp.TimeoutError):
            await handle.done

    async def refusal_among_other_jobs(self):
        client, gate = await self._open(), str(uuid.uuid4())
        running = await self._submit(client, "gated", gate)
        with raises(arcp.AgentNotAvailableError):
            await (await client.submit(agent="nobody")).done
        await client.submit(agent="release", input=gate)
        assert (await running.done).result == "through"

    async def delegation_among_submits(self):
        client = await self._open()
        lease = {"agent.delegate": ["echo*"]}
        parents = [client.submit(agent="delegator", input={}, lease_request=lease) for _ in "123"]
        for handle in await asyncio.gather(*parents):
            assert (await handle.done).result == {"outcome": "ok"}

    async def new_handle_after_a_resume(self):
        client, gate = await self._open(), str(uuid.uuid4())
        handle = await self._submit(client, "gated", gate)
        await until(lambda: client.latest_event_seq)
        again = await self._resume(client, client.latest_event_seq)
        watched = (await again.subscribe(handle.job_id, history=True)).handle
        await again.submit(agent="release", input=gate)
        assert await logs(watched) == ["before", "after"]

    async def text_as_thoughts(self):
        def told(events):
            said = [(event["kind"], event["body"]) for event in events if event["kind"] != "log"]
            return [(kind, body.get("text") or body["phase"]) for kind, body in said]

        expected = [("thought", "So: "), ("thought", "no"), ("status", "rewind"), ("thought", "é")]
        client = await self._open()
        handle = await self._submit(client, "redrafting", {"before": "So: ", "drafts": ["no", "é"]})
        assert told([event async for event in handle.events()]) == expected
        watched = (await (await self._open()).subscribe(handle.job_id, history=True)).handle
        assert told([event async for event in watched.events()]) == expected
        again = await self._resume(client, 1)
        await again.tap.wait_for("job.result")
        replayed = [frame["payload"] for frame in again.tap.frames if frame["type"] == "job.event"]
        assert told(replayed) == expected[1:]

    async def large_inline_result(self):
        handle = await self._submit(await self._open(), "echo", "x" * 900_000)
        assert (await handle.done).result == "x" * 900_000

    async def a_thousand_calls(self):
        async def call(n):
            if n % 10 == 0:
                return await outcome(client, "echo@9" if n % 20 else "nobody")
            handle = await client.submit(agent="echo", input=n)
            result = (await handle.done).result
            if n % 10 == 5:
                await client.cancel_job(handle.job_id)
            return result

        client = await self._open()
        refusals = ["AGENT_NOT_AVAILABLE", "AGENT_VERSION_NOT_AVAILABLE"]
        expected = [n if n % 10 else refusals[n // 10 % 2] for n in range(1000)]
        assert await asyncio.gather(*map(call, range(1000))) == expected
        await self.echo(client)

    async def refusal_just_before_another_submit(self):
        client = await self._open()
        refused = asyncio.create_task(outcome(client, "nobody"))
        await asyncio.sleep(0)
        time.sleep(0.05)  # The refusal is decided before the next submit is sent.
        assert (await outcome(client, "echo", "A"), await refused) == ("A", "AGENT_NOT_AVAILABLE")

    async def other_refusals_among_jobs(self):
        client, gate = await self._open(), str(uuid.uuid4())
        running = await self._submit(client, "gated", gate)
        await client.cancel_job("job_unknown")
        assert not (await client.list_jobs(cursor="nonsense")).jobs
        refused = await client.subscribe("job_unknown")
        with raises(arcp.JobNotFoundError):
            await refused.handle.done
        await client.submit(agent="release", input=gate)
        assert (await running.done).result == "through"

    async def refusals_that_are_alone(self):
        client = await self._open()
        with raises(arcp.JobNotFoundError):
            await client.subscribe("job_unknown")
        with raises(arcp.InvalidRequestError):
            await client.list_jobs(cursor="nonsense")
        await self.echo(client)

    async def later_handles_on_one_job(self):
        client, gate = await self._open(), str(uuid.uuid4())
        first = await client.submit(agent="halves", input=gate, idempotency_key=gate)
        await client.tap.wait_for("job.event")
        repeat = await client.submit(agent="halves", input=gate, idempotency_key=gate)
        assert (await anext(repeat.chunks()))["data"] == "a"
        await client.subscribe(first.job_id)
        for displaced in (first, repeat):
            with raises(arcp.DuplicateKeyError):
                await displaced.done

    async def result_over_its_frames(self):
        handle = await self._submit(await self._open(), "large", 2_000_000)
        assert json.loads(await handle.collect_chunks()) == ["é" * 1_000_000]
        assert "result_chunk" in (await handle.done).summary

    async def subscription_while_paused(self):
        client = await self._open()
        await (ended := await client.submit(agent="echo", input=1)).done
        subscribing = asyncio.create_task(client.subscribe(ended.job_id))
        await asyncio.sleep(0)
        time.sleep(0.2)  # It then reads all that has come in one go.
        assert (await (await subscribing).handle.done).result == 1

    async def subscription_without_pings(self):
        client = await self._open(features=("subscribe",))
        await (ended := await client.submit(agent="echo", input=1)).done
        await client.subscribe(ended.job_id)
        await until(lambda: client.latest_event_seq == 2)
        assert "session.ping" not in [frame["type"] for frame in client.tap.frames]

    async def small_budget(self):
        lease = {"cost.budget": ["USD:0.00001"]}
        handle = await (await self._open()).submit(agent="echo", lease_request=lease)
        assert str(arcp.parse_budget_amount(handle.budget["USD"])[1]) == "0.00001"


async def play(url, name, variant):
    try:
        async with asyncio.timeout(15), AsyncExitStack() as stack:
            await getattr(Scenarios(url, variant == "budget", stack), name)()
    except Exception:
        return traceback.format_exc()


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr  # the SDK logs to stdout
    for line in sys.stdin:
        print(json.dumps(asyncio.run(play(*line.split()))), file=replies, flush=True)
