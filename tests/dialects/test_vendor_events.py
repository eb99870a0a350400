"""Vendor events in the older dialect, where each is an `event.emit`."""

from arcp import events
from tests.support.waiting import collect


async def test_the_kind_stays_text_and_the_body_whole(serve, connect):
    kind, body = 'x-vendor.acme.\\"é', {"name": "log", "data": [None]}

    async def finder(input, ctx):
        await ctx.emit(kind, body)

    session = await connect(await serve(finder, back_pressure_after=1))
    job = await session.submit("finder")
    for handle in (job, await session.subscribe(job.id)):
        seen = [one for one in await collect(handle.events()) if isinstance(one, events.Unknown)]
        assert [(one.kind, one.body) for one in seen] == [(kind, body)]
