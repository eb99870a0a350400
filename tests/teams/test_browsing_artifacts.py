"""Artifacts' names."""

import os
from pathlib import Path

import pytest

import arcp
from arcp import events
from arcp.values import artifact_id
from arcp.wire import features
from tests.durable.deployment import events_of, waiting_for
from tests.support.waiting import soon
from tests.teams.browsing import Browser, Refused
from tests.teams.company import company, small_company

__all__ = ["company", "small_company"]

BAD_NAMES = ["a/b", "a\\b", "a\nb", "a\0", "\x85", "\udcff", "", "..", "é" * 128, 7]


@pytest.fixture
def files(tmp_path):
    """Each with the name that its artifact gets."""
    names = {"résumé.txt": "résumé.txt", os.fsdecode(b"a\\b\n\xff.txt"): "a_b__.txt"}
    for name in names:
        (tmp_path / name).write_text("data")
    return {tmp_path / name: mended for name, mended in names.items()}


async def name_of(browser, ref):
    found = await browser.artifact(artifact_id(arcp.ArtifactRef(ref.uri)), offset=2**53)
    assert (found["data"], found["size"]) == ("", 4)
    return found.get("name")


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_an_upload_has_its_given_name_or_its_files(company, files, dialect):
    await company.start()
    put = (await company.connect(dialect=dialect)).put_artifact
    browser = await Browser.open(company)
    for path, name in files.items():
        assert await name_of(browser, await put(path)) == name
        assert await name_of(browser, named := await put(path, name="x" * 255)) == "x" * 255
    assert await name_of(browser, await put(b"data")) is None
    assert await name_of(await Browser.open(company, without=[features.TEAMS]), named) is None


async def test_an_agents_artifacts_have_names_in_its_events(company, files):
    async def make(_: None, ctx: arcp.Context) -> None:
        for path in files:
            await ctx.put_artifact(path)
        await ctx.put_artifact(b"data")

    def blocking(_: None, ctx: arcp.sync.Context) -> None:
        ctx.put_artifact(b"data", name="report.csv")

    await company.start(make, (blocking, {"durable": True}))
    browser, older = await Browser.open(company), await company.connect(dialect="rfc1")
    for agent, names in [("make", [*files.values(), None]), ("blocking", ["report.csv"])]:
        job = await older.submit(agent)
        made = await events_of(job, events.ArtifactRef)
        assert [event.name for event in made] == names
        assert [await name_of(browser, event) for event in made] == names
        bodies = [event["body"] for _, event in (await browser.log(job))["events"]]
        assert ["name" in body for body in bodies] == [name is not None for name in names]


async def test_a_name_is_no_part_of_a_calls_identity(small_company):
    def version(**options):
        async def make(_: None, ctx: arcp.Context) -> None:
            await ctx.put_artifact(b"data", **options)
            await ctx.receive()

        return make

    await small_company.start(version(), durable=True)
    job = await small_company.submit("make")
    await waiting_for(job, "message")
    await small_company.deploy(version(name="new.txt"), durable=True)
    await soon(job.send("go on"))
    await soon(job.result())
    assert [event.name for event in await events_of(job, events.ArtifactRef)] == [None]


async def test_a_name_that_is_not_plain_is_refused(small_company):
    async def make(index: int, ctx: arcp.Context) -> None:
        await ctx.put_artifact(Path(__file__), name=BAD_NAMES[index])

    await small_company.start(make)
    for index, name in enumerate(BAD_NAMES):
        with pytest.raises(arcp.InvalidRequest, match="an artifact's name"):
            await small_company.session.put_artifact(b"data", name=name)
        with pytest.raises(arcp.ARCPError, match="an artifact's name"):
            await small_company.session.invoke("make", index)
    put = (features.VENDOR + "artifact.put", features.VENDOR + "artifact.stored")
    with pytest.raises(Refused, match="an artifact's name"):
        await (await Browser.open(small_company)).ask(*put, {"data": "", "name": "../a"})
    plain = await Browser.open(small_company, without=[features.TEAMS])
    assert (await plain.ask(*put, {"data": "", "name": "../a"}))["size"] == 0
