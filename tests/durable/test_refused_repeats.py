import pytest

import arcp
from arcp.runtime.service.control import Control
from arcp.store.database import StoreError
from tests.support.waiting import soon


async def listens(input, ctx):
    return [await ctx.receive(), await ctx.receive()]


@pytest.mark.parametrize("store_returns", [True, False])
async def test_a_message_that_arrived_is_not_refused_when_its_repeat_meets_a_failing_store(
    serve, monkeypatch, store_returns
):
    served = await serve(listens)
    proxy, apply_here, tries = await served.proxy(), Control.apply_here, []

    async def lose_the_reply_and_then_fail(*arguments, **options):
        tries.append(None)
        if len(tries) == 2 or (len(tries) > 2 and not store_returns):
            raise StoreError("the database is away")
        applied = await apply_here(*arguments, **options)
        if len(tries) == 1:
            proxy.cut()
        return applied

    session = await served.connect(proxy.url, request_timeout=20 if store_returns else 2)
    job = await session.submit("listens")
    with monkeypatch.context() as faulty:
        faulty.setattr(Control, "apply_here", lose_the_reply_and_then_fail)
        if store_returns:
            await soon(job.send("first"))
        else:
            with pytest.raises(arcp.Unavailable, match="may still arrive"):
                await soon(job.send("first"))
    await soon(job.send("second"))
    assert await soon(job.result()) == ["first", "second"]
