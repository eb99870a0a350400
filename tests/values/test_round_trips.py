"""A value of a generated type comes back equal wherever it is sent, and fits its schemas."""

import asyncio
import copy

import jsonschema
import pytest

import arcp
from arcp.testing import Harness
from tests.values.generated import BOUND, BOUNDED, Types, anatomy

TYPES_PER_SEED = 20


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--value-seeds")))


class Trip:
    """A durable agent that passes one value through each place that has a type."""

    def __init__(self, runtime, name, kind):
        self.name, self.kind, self.value = name, kind, kind.draw()
        self.seen, self.steps = [], 0
        declared = kind.annotation

        async def tool(argument: declared) -> declared:
            self.seen.append(("argument", argument))
            return argument

        async def step() -> declared:
            self.steps += 1
            return self.value

        async def agent(given: declared, ctx: arcp.Context) -> declared:
            self.seen.append(("input", given))
            self.seen.append(("tool", await ctx.call_tool(name, {"argument": given})))
            self.seen.append(("step", await ctx.step("step", step)))
            answer = await ctx.ask("Which?", declared)
            self.seen.append(("answer", answer))
            return answer

        runtime.tool(tool, name=name)
        runtime.agent(agent, name=name, durable=True)

    async def start(self, harness, session):
        self.job = await session.submit(self.name, self.value, lease={"tool.call": [self.name]})
        self.question = await harness.wait_for(self.job, arcp.events.InputRequired)

    async def finish(self, session):
        await self.job.answer(self.question.request_id, self.value)
        result = await self.job.result(self.kind.annotation)
        places = ["input", "argument", "tool", "step", "input", "tool", "step", "answer", "result"]
        seen = [(place, anatomy(value)) for place, value in [*self.seen, ("result", result)]]
        assert seen == [(place, anatomy(self.value)) for place in places]
        assert self.steps == 1

        (info,) = [one for one in session.agents if one.name == self.name]
        sent = await session.invoke("json", self.value)
        jsonschema.validate(sent, info.input_schema)
        jsonschema.validate(sent, self.question.schema)
        if self.kind.annotation is not bytes:
            jsonschema.validate(await self.job.result(), info.output_schema)
        if (path := next(bounded_paths(sent), None)) is not None:
            await self.refuses(session, info.input_schema, with_excess(sent, path), path)

    async def refuses(self, session, schema, spoiled, path):
        assert not jsonschema.Draft202012Validator(schema).is_valid(spoiled)
        with pytest.raises(arcp.InvalidRequest, match=str(BOUND)) as refusal:
            await session.submit(self.name, spoiled)
        for field in (part for part in path if str(part).startswith("field")):
            assert field in str(refusal.value)


def bounded_paths(data):
    if data == BOUNDED:
        yield ()
    elif isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from ((key, *rest) for rest in bounded_paths(item))


def with_excess(data, path):
    if not path:
        return BOUND + 1
    changed = copy.copy(data)
    changed[path[0]] = with_excess(data[path[0]], path[1:])
    return changed


async def test_a_value_comes_back_equal_or_is_refused_with_its_path(seed, tmp_path):
    runtime, types, trips = arcp.Runtime(), Types(seed), []
    runtime.agent(lambda given: given, name="json")
    try:
        for number in range(TYPES_PER_SEED):
            kind = types.any()
            trips.append(Trip(runtime, f"trip-{number}", kind))
        async with asyncio.timeout(60), Harness() as harness:
            session = await harness.connect(runtime, store=f"sqlite:///{tmp_path}/store.db")
            for trip in trips:
                kind = trip.kind
                await trip.start(harness, session)
            await harness.restart(crash=seed % 2 == 1)
            for trip in trips:
                kind = trip.kind
                await trip.finish(session)
    except Exception as error:
        error.add_note(f"The type: {kind.text}")
        raise
