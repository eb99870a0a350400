"""Real git, curl, pip and pytest in a real sandbox, against servers on loopback."""

import asyncio
import os
import ssl
import subprocess
import sys
import zipfile
from dataclasses import dataclass

import pytest
import trustme

import arcp
from arcp import events
from arcp.testing import ManualClock
from tests.sandbox.served import served
from tests.support.daemon import require
from tests.support.waiting import TIMEOUT, collect, soon, until

PIP = "-m pip install --disable-pip-version-check --no-cache-dir --retries 0 -q"
TESTS = """
import http.server, threading, urllib.request

def test_its_own_server(tmp_path):
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.handle_request).start()
    page = urllib.request.urlopen(f"http://localhost:{server.server_port}/", timeout=20).read()
    assert b"test_it.py" in page

def test_that_fails():
    assert False
"""


@pytest.fixture(params=["http", "https"])
def server(request, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (site := tmp_path / "site").mkdir()
    (site / "page").write_text("hello\n")
    with served(site, tls if request.param == "https" else None) as server:
        yield server


@pytest.fixture
def unnamed(tmp_path):
    with served(tmp_path) as server:
        yield server


@dataclass
class Shell:
    """Scripts as sandboxed commands, which may write `work` and reach `server`."""

    server: object
    work: object
    session: object

    def submit(self, script, **terms):
        lease = {"fs.write": [f"{self.work}/**"], "net.fetch": [f"{self.server.url}/**"]}
        return soon(self.session.submit("sh", script, lease=lease, **terms))

    async def __call__(self, script):
        """Its output. The job's log must account for all that the server saw."""
        job = await self.submit(script)
        output = await soon(job.result(), 90)
        seen, url = await collect(job.events()), self.server.url
        calls = {one.call_id: one.args for one in seen if isinstance(one, events.ToolCall)}
        logged = [
            (one.result["method"], calls[one.call_id]["target"].removeprefix(url))
            for one in seen
            if isinstance(one, events.ToolResult) and not one.error
        ]
        if url.startswith("https"):
            assert logged == [("CONNECT", "/")] * self.server.connections
        else:
            assert logged == self.server.requests
        return output


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def contexts():
    return asyncio.Queue()


@pytest.fixture
async def shell(bubblewrap, server, tmp_path, clock, contexts):
    require("curl")
    runtime, ca, work = arcp.Runtime(clock=clock), str(tmp_path / "ca.pem"), tmp_path / "work"
    env = dict.fromkeys(["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"], ca)
    env |= {"URL": server.url, "PYTHON": sys.executable, "PIP_CONFIG_FILE": os.devnull}

    def argv(script, ctx):
        contexts.put_nowait(ctx)
        return ["sh", "-ec", script]

    runtime.command("sh", argv, cwd=work, env=env, sandbox=arcp.Sandbox(read=ca))
    async with runtime.connect() as session:
        yield Shell(server, work, session)


def publish_a_wheel(site):
    (project := site / "simple" / "tiny").mkdir(parents=True)
    with zipfile.ZipFile(project / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "def main(): print('tiny ran')")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"tiny-1.0.dist-info/{name}", text)


async def test_git_clones_commits_and_pushes(shell, server):
    require("git")
    git = ["git", "--git-dir", server.directory / "it.git"]
    subprocess.run([*git, "init", "-q", "--bare", "-b", "main"], check=True, timeout=TIMEOUT)
    # Git sends a pack of over 1 MiB in chunks.
    await shell("""
        git clone -q $URL/it.git first && cd first
        head -c 2000000 /dev/urandom > large && git add large
        git -c user.name=test -c user.email=test@example.com commit -qm 'From inside'
        git push -q origin HEAD:main
        git clone -q $URL/it.git ../second && cmp large ../second/large
    """)
    log = subprocess.check_output([*git, "log", "--format=%s"], timeout=TIMEOUT)
    assert log == b"From inside\n"
    assert ("POST", "/it.git/git-receive-pack") in server.requests


async def test_curl_follows_a_redirect_only_within_the_lease(shell, unnamed):
    assert await shell('curl -fsSL "$URL/redirect?$URL/page"') == "hello\n"
    job = await shell.submit(f'curl -fsSL "$URL/redirect?{unnamed.url}/page"')
    refusal = f"its last request was refused: the lease does not allow net.fetch of {unnamed.url}"
    with pytest.raises(arcp.InternalError, match=f"sh exited with status 22: .*{refusal}"):
        await soon(job)
    results = [one for one in await collect(job.events()) if isinstance(one, events.ToolResult)]
    assert results[-1].error["code"] == "PERMISSION_DENIED"
    assert not unnamed.connections


async def test_there_is_no_way_round_the_proxy(shell, server, unnamed):
    script = f"for url in $URL {unnamed.url}; do curl -s --noproxy '*' $url || echo $?; done"
    assert await shell(script) == "7\n7\n"
    assert not server.connections and not unnamed.connections


async def test_pip_installs_from_an_index(shell, server):
    publish_a_wheel(server.directory)
    install = f"$PYTHON {PIP} --index-url $URL/simple --target lib tiny"
    assert await shell(f"{install}; PYTHONPATH=lib lib/bin/tiny") == "tiny ran\n"


@pytest.mark.parametrize("server", ["https"], indirect=True)
async def test_a_venv_can_be_made_and_filled(shell, server):
    publish_a_wheel(server.directory)
    install = f"venv/bin/python {PIP} --index-url $URL/simple tiny"
    assert await shell(f"$PYTHON -m venv venv; {install}; venv/bin/tiny") == "tiny ran\n"


async def test_pytest_runs_tests_that_have_a_server_of_their_own(run, tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    argv = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "--basetemp=/tmp/it"]
    done = await run(argv, {"fs.write": [f"{tmp_path}/**"]}, cwd=tmp_path)
    assert done.returncode == 1
    assert "FAILED test_it.py::test_that_fails" in done.stdout
    assert "1 failed, 1 passed" in done.stdout


@pytest.mark.parametrize("end", ["budget", "lease"])
async def test_a_running_program_loses_the_network(
    shell, server, contexts, clock, monkeypatch, end
):
    script = "curl -fsS $URL/page; touch fetched; until [ -e go ]; do sleep 0.01; done"
    job = await shell.submit(f"{script}; curl -fsS $URL/page", budget="USD:1", expires_in=600)
    ctx = await soon(contexts.get())
    await until((shell.work / "fetched").exists)
    if end == "budget":
        await ctx.spend(1)
        failure = pytest.raises(arcp.InternalError, match="refused: the USD budget is spent")
    else:  # The timer does not fire, so only the proxy can notice.
        later = clock.now() + 601
        monkeypatch.setattr(clock, "now", lambda: later)
        failure = pytest.raises(arcp.LeaseExpired)
    (shell.work / "go").touch()
    with failure:
        await soon(job)
    assert server.connections == 1
