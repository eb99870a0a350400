from urllib.parse import urlsplit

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


async def test_a_command_warns_of_a_token_in_the_clear_or_refuses(
    start, cli, stack, monkeypatch, caplog
):
    served = await start(tokens={"secret": "alice"})
    proxy = await stack.enter_async_context(ForwardProxy())
    url = f"ws://command.test:{urlsplit(served.url).port}"
    run = ("run", "--url", url, "--token", "secret", "--proxy", proxy.address, "echo", "1")
    (await cli(*run, "--secrets-need-tls")).refused("command.test", "wss://")
    with monkeypatch.context() as patch:
        patch.setenv("ARCP_SECRETS_NEED_TLS", "yes")
        (await cli(*run)).refused("command.test", "wss://")
    assert not proxy.asked
    assert (await cli(*run)).json == 1 and "unencrypted" in caplog.text
