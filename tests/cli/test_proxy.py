from tests.support.forward_proxy import ForwardProxy


async def test_a_command_goes_through_a_proxy_on_request(start, cli, stack, monkeypatch):
    await start()
    proxy = await stack.enter_async_context(ForwardProxy(login=b"me:right"))
    monkeypatch.setenv("no_proxy", "a.test")
    monkeypatch.setenv("https_proxy", f"http://me:right@{proxy.address}")
    assert (await cli("run", "echo", "1")).json == 1 and not proxy.asked
    assert (await cli("run", "--proxy", "env", "echo", "1")).json == 1 and proxy.asked
    monkeypatch.setenv("ARCP_PROXY", f"http://me:hunter2@{proxy.address}")
    outcome = await cli("jobs")
    outcome.refused("proxy", "password", status=3)
    assert "hunter2" not in outcome.err
