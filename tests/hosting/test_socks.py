"""A client behind a SOCKS proxy."""

import pytest

import arcp
from tests.support.forward_proxy import ForwardProxy
from tests.support.waiting import soon


async def test_a_session_goes_through_socks_which_resolves_the_name(serve, stack):
    served = await serve(tokens={"t": "alice"})
    proxy = await stack.enter_async_context(ForwardProxy(login=b"me:right"))
    url = served.url.replace("127.0.0.1", "runtime.test")
    session = await served.connect(url, token="t", proxy=f"socks5h://me:right@{proxy.address}")
    assert await soon(session.invoke("echo", 1)) == 1
    assert [f"ws://{place}/arcp" for place in proxy.asked] == [url]
    with pytest.raises(arcp.Unavailable, match="authentication") as caught:
        await soon(served.connect(url, proxy=f"socks5h://me:hunter2@{proxy.address}"))
    assert "hunter2" not in str(caught.value)
