import subprocess
import sys
import zipfile

import pytest

from arcp import console
from tests.operations.plain_http import UPGRADE, get
from tests.support.serving import ROOT

TOKENS = {"secret": "alice"}


async def test_a_draining_runtime_is_healthy_but_not_ready(serve):
    served = await serve(tokens=TOKENS)
    assert [(await get(served, path)).status for path in ("/healthz", "/readyz?x=1")] == [200, 200]
    await served.runtime.drain(0)
    assert [(await get(served, path)).status for path in ("/healthz", "/readyz")] == [200, 503]


async def test_a_node_without_its_database_turns_connections_away(serve, monkeypatch):
    served = await serve()
    served.node.cut_off(monkeypatch)
    assert (await get(served, "/arcp", UPGRADE)).status == 503
    assert (await get(served, "/readyz")).status == 503


@pytest.mark.parametrize(
    ("origin", "origins", "status"),
    [
        ("http://{here}", (), 101),
        ("https://{here}", (), 101),
        ("http://127.0.0.1:1", (), 403),
        ("http://{here}.example", (), 403),
        ("https://app.example", (), 403),
        ("null", (), 403),
        ("", (), 403),
        ("http://[", (), 403),
        ("https://app.example", ["https://app.example"], 101),
        ("https://app.example", "https://App.example/", 101),
        ("http://app.example", ["https://app.example"], 403),
        ("https://app.example", ["*"], 101),
    ],
)
@pytest.mark.parametrize("tokens", [None, TOKENS], ids=["open", "tokens"])
async def test_a_page_connects_only_from_an_allowed_origin(serve, tokens, origin, origins, status):
    served = await serve(tokens=tokens, origins=origins)
    assert (await get(served, "/arcp", UPGRADE | {"Origin": origin})).status == status


@pytest.mark.parametrize(
    ("headers", "local"),
    [
        ({}, True),
        ({"Host": "LocalHost:8000"}, True),
        ({"Host": "[::1]:8000"}, True),
        ({"Host": "app.example"}, False),
        ({"Host": "app.example", "Origin": "http://app.example"}, False),
        ({"Host": "localhost.example"}, False),
        ({"Host": "["}, False),
        ({"Host": ""}, False),
        ({"Forwarded": "for=192.0.2.1"}, False),
        ({"X-Forwarded-For": "127.0.0.1"}, False),
        ({"X-Real-IP": "192.0.2.1"}, False),
    ],
    ids=str,
)
async def test_other_hosts_and_proxies_need_a_runtime_with_tokens(serve, headers, local):
    async def statuses(served):
        pages = [await get(served, path, headers) for path in ("/", "/metrics", "/healthz")]
        return [reply.status for reply in (await get(served, "/arcp", UPGRADE | headers), *pages)]

    assert await statuses(await serve()) == (
        [101, 200, 200, 200] if local else [403, 403, 403, 200]
    )
    assert await statuses(await serve(tokens=TOKENS)) == [101, 200, 200 if local else 401, 200]


async def test_only_the_consoles_own_files_are_served(serve):
    served = await serve()
    for path in (
        "/nothing",
        "/console",
        "/console/",
        "/console/__init__.py",
        "/console/../version.py",
        "/console/../console/main.js",
        "/console/%2e%2e/version.py",
        "/console/..\\version.py",
        "/console/main.js%00",
        f"/console/{ROOT}/arcp/console/main.js",
    ):
        assert (await get(served, path))[::2] == (404, b"not found\n"), path
    assert (await get(served, "/console/main.js", UPGRADE)).status == 404

    reply = await get(served, "/console/main.js?v=1")
    assert reply.body == (ROOT / "arcp/console/main.js").read_bytes()
    assert reply.headers["Content-Type"].startswith("text/javascript")
    policy = (await get(served, "/")).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


def test_the_wheel_holds_the_console(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True, timeout=100)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        for path, file in console.files().items():
            name = "index.html" if path == "/" else path.removeprefix("/console").lstrip("/")
            assert wheel.read(f"arcp/console/{name}") == file.body
    assert {"/console/main.js", "/client.js", "/client.d.ts"} <= console.files().keys()


@pytest.mark.parametrize(
    ("headers", "warnings"),
    [
        ({}, 0),
        ({"X-Forwarded-For": "192.0.2.1"}, 1),
        ({"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "http"}, 1),
        ({"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "https"}, 0),
        ({"Forwarded": "for=192.0.2.1;proto=https"}, 0),
    ],
)
async def test_remote_callers_without_tls_are_warned_of_once(serve, caplog, headers, warnings):
    served = await serve(tokens=TOKENS)
    for _ in range(2):
        assert (await get(served, "/arcp", UPGRADE | headers)).status == 101
    assert caplog.text.count("in the clear") == warnings
