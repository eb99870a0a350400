"""The jobs that release 0.1.0 left unfinished go on. `upgraded_writer.py` says where they were."""

import pytest

from arcp import events
from arcp.testing import ManualClock
from tests.store import kept
from tests.store.upgraded_agents import make_runtime
from tests.support.probe import probe
from tests.support.waiting import collect, soon, until

RESULTS = {
    "order": [
        *("order 0 before", "order 1 before", "order left before", "order right before"),
        *("old", "order 2 before", "new 1", "order 3 after", "new 2", "order 4 after"),
    ],
    "nested": [
        ["nested 0 before", "old"],
        ["nested 1 before", "new 1"],
        ["nested 2 after", "new 2"],
    ],
    "form": ["old", "new 1", "new 2", "new 3"],
    "parent": ["old", "new 1", "new 2"],
    "busy": ["busy before", "new 1"],
    "queued": [
        *("queued 0 after", "queued 1 after", "queued left after", "queued right after"),
        *("new 1", "queued 2 after", "new 2", "queued 3 after", "new 3", "queued 4 after"),
    ],
}
EFFECTS = [
    *("order 3", "order 4", "nested 2"),
    *(f"queued {step}" for step in (0, 1, 2, 3, 4, "left", "right")),
]
QUESTIONS = {"order": 3, "nested": 3, "form": 4, "child 1": 1, "child 2": 1, "busy": 1, "queued": 3}


async def at_rest(session):
    """The jobs that wait for an answer, once no job has anything else to do."""

    async def settled():
        live = [info for info in await collect(session.jobs()) if info.finished_at is None]
        asking = [info for info in live if info.waiting_for == "answer" and info.questions]
        parents = {info.parent_id for info in asking}
        waiting = [info for info in live if info.id in parents and info.waiting_for == "child"]
        return len(asking) + len(waiting) == len(live) and [asking]

    return (await until(settled))[0]


async def answer_each_job(session, value, *, first):
    """It answers one question of each. Those in `first` go ahead, in that order."""
    for info in await at_rest(session):
        job = await session.subscribe(info.id)
        await soon(job.answer(min(info.questions, key=[*first, *info.questions].index), value))
    await at_rest(session)


@pytest.mark.parametrize("durable", [False, True], ids=["with retries", "now durable"])
@pytest.mark.parametrize("ending", ["stopped", "killed"])
async def test_they_go_on_through_restarts_and_nothing_happens_twice(
    durable_store, ending, durable
):
    notes = await kept.restore(kept.HOME / "version-1" / ending, durable_store)
    assert notes["release"] == "0.1.0"
    ids, effects = notes["ids"], []
    clock = ManualClock(notes["now"] + 60)

    def runtime():
        return make_runtime(durable_store, clock, effects, durable=durable, node_timeout=0.3)

    async with runtime().connect() as session:
        found = {info.id: set(info.questions) for info in await at_rest(session)}
        for name, questions in notes["questions"].items():
            assert not questions or found[ids[name]] == set(questions), name

    for restart in (1, 2, 3):
        async with (current := runtime()).serve("127.0.0.1", 0):
            async with current.connect() as session:
                await answer_each_job(session, f"new {restart}", first=notes["questions"]["form"])
            if restart == 1:
                await probe(current).crash()

    async with runtime().connect() as session:
        jobs = {name: await session.subscribe(id) for name, id in ids.items()}
        assert {name: await soon(jobs[name]) for name in RESULTS} == RESULTS
        assert sorted(effects) == sorted(EFFECTS)
        for name, count in QUESTIONS.items():
            seen = await collect(jobs[name].events())
            asked = {event.request_id for event in seen if isinstance(event, events.InputRequired)}
            assert len(asked) == count, name
            assert [event for event in seen if isinstance(event, events.Withdrawn)] == []
        children = (await jobs["parent"].info()).children
        assert children[:2] == [ids["child 1"], ids["child 2"]] and len(children) == 3
        assert len(await collect(session.jobs())) == len(ids) + 1
