"""A large input is checked and decoded over many turns of the loop, and comes to the same."""

import asyncio
import dataclasses
import gc
from typing import Annotated, Any, Literal

import annotated_types
import msgspec
import pydantic
import pytest
from msgspec import Raw
from typing_extensions import TypedDict

import arcp
from arcp import typed
from arcp.piecewise import heap, models, pacing
from arcp.store.artifacts import Artifacts
from arcp.typed import problems
from tests.sharing.tally import COUNT, FEW, Item, Tally, items
from tests.support.waiting import soon, until

pytestmark = pytest.mark.usefixtures("short_steps")


async def total(input: list[Item]):
    return sum(item.n for item in input)


async def count(input: Any):
    return len(input)


async def test_an_input_is_built_and_freed_a_few_items_in_each_turn(serve, tally):
    session = await (await serve(total)).connect()
    assert await soon(session.invoke("total", items())) == sum(range(COUNT))
    await until(lambda: tally.alive == 0)
    assert tally.most("made") < FEW
    assert tally.most("freed") < FEW


class Other(pydantic.BaseModel):
    sort: Literal["other"]


class Page(TypedDict):
    items: tuple[Item, ...]


@dataclasses.dataclass
class Book:
    page: Page


def count_name(name):
    Tally.current.add("named")
    return name


class Shelf(pydantic.BaseModel):
    sort: Literal["shelf"]
    book: Book
    names: set[Annotated[int, pydantic.AfterValidator(count_name)]]


@pytest.mark.parametrize(
    "kind", [Other | Shelf, Annotated[Other | Shelf, pydantic.Discriminator("sort")]]
)
async def test_what_a_pydantic_union_holds_is_built_a_few_items_in_each_turn(serve, tally, kind):
    async def sizes(input: kind):
        return [len(input.book.page["items"]), len(input.names)]

    session = await (await serve(sizes)).connect()
    shelf = {"sort": "shelf", "book": {"page": {"items": items()}}, "names": list(range(COUNT))}
    assert await soon(session.invoke("sizes", shelf)) == [COUNT, COUNT]
    assert max(tally.most("made"), tally.most("named")) < FEW


async def test_a_short_input_with_many_constraints_is_checked_a_few_in_each_turn(serve, tally):
    async def length(input: list[Annotated[int, annotated_types.Predicate(count_name)]]):
        return len(input)

    session = await (await serve(length)).connect()
    assert await soon(session.invoke("length", [1] * 900)) == 900
    assert tally.most("named") < 300


async def test_no_input_gives_the_defaults_beside_a_large_lease(serve):
    class Options(msgspec.Struct):
        size: int = 3

    async def sized(input: Options):
        return input.size

    session = await (await serve(sized)).connect()
    lease = {"tool.call": [f"tool_{number}" for number in range(100)]}
    assert await soon(session.invoke("sized", lease=lease)) == 3


async def test_a_misfit_is_refused_as_it_would_be_whole(serve):
    session = await (await serve(total)).connect()
    input = [*items(), {"n": "x"}]
    with pytest.raises(arcp.InvalidRequest) as whole:
        typed.decode(msgspec.json.encode(input), list[Item], "the input of total")
    with pytest.raises(arcp.InvalidRequest) as refusal:
        await soon(session.submit("total", input))
    assert refusal.value.message == whole.value.message


async def test_pydantic_finds_few_errors_at_once_in_many_empty_objects(serve, monkeypatch):
    counts, first_errors = [], problems.first_errors
    wide = pydantic.create_model("Wide", **{f"f{number}": (int, ...) for number in range(20)})

    def counting(error):
        counts.append(error.error_count())
        return first_errors(error)

    async def takes(input: list[wide]):
        pass

    monkeypatch.setattr(problems, "first_errors", counting)
    monkeypatch.setattr(models, "first_errors", counting)
    session = await (await serve(takes)).connect()
    with pytest.raises(arcp.InvalidRequest, match=r"Field required - at `\$.0.f9`$"):
        await soon(session.submit("takes", [{}] * 600))
    assert max(counts) < 20 * 600 / 10


@pytest.mark.parametrize(
    ("ending", "problem"), [(b"[" * 201 + b"]" * 201, "depth limit of 200"), (b"1e999", "range")]
)
async def test_an_unreadable_input_is_refused(serve, ending, problem):
    session = await (await serve(count)).connect()
    with pytest.raises(arcp.InvalidRequest, match=problem):
        await soon(session.submit("count", Raw(b"[%b%b]" % (b"[]," * COUNT, ending))))


async def test_a_key_finds_the_job_of_an_input_that_was_read_whole(serve, monkeypatch):
    session = await (await serve(count)).connect()
    input = {str(number): [number] for number in range(COUNT)}
    with monkeypatch.context() as patch:
        patch.setattr(pacing, "STEP", 10**9)
        first = await soon(session.submit("count", input, idempotency_key="k"))
    again = await soon(session.submit("count", dict(reversed(input.items())), idempotency_key="k"))
    assert again.id == first.id
    with pytest.raises(arcp.DuplicateKey):
        await soon(session.submit("count", input | {"0": []}, idempotency_key="k"))


async def test_queued_jobs_keep_no_decoded_input(serve, store, tally):
    go = asyncio.Event()

    async def waits(input):
        await go.wait()

    session = await (await serve(waits, total, store=store, max_running=1)).connect()
    await soon(session.submit("waits"))
    queued = [await soon(session.submit("total", items())) for _ in range(2)]
    assert tally.alive < FEW
    go.set()
    assert await soon(asyncio.gather(*queued)) == [sum(range(COUNT))] * 2


async def test_the_collector_does_not_visit_a_large_input_while_its_job_runs(serve, monkeypatch):
    monkeypatch.setattr(heap, "_HEAVY", COUNT // 2)

    async def visible(input: Any):
        seen = set(map(id, gc.get_objects()))
        return sum(id(item) in seen for item in input)

    session = await (await serve(visible)).connect()
    assert await soon(session.invoke("visible", [[]] * COUNT)) < FEW
    await until(lambda: gc.get_freeze_count() == 0)


async def test_named_artifacts_are_looked_up_together(serve, store, monkeypatch):
    asked, owned = [], Artifacts.owned

    async def counting(self, ids, *rest):
        asked.append((len(ids), await owned(self, ids, *rest)))
        return asked[-1][1]

    monkeypatch.setattr(Artifacts, "owned", counting)
    session = await (await serve(count, store=store)).connect()
    real = await soon(session.put_artifact(b"data"))
    names = [f"arcp://artifacts/art_{number:026}" for number in range(1200)]
    assert await soon(session.invoke("count", [*names, real.uri])) == 1201
    assert [size for size, _ in asked] == [500, 500, 201]
    assert [id for _, found in asked for id in found] == [real.uri.rpartition("/")[2]]
