import json
import runpy
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal

import httpx
import pytest

import arcp
from arcp import events
from arcp.testing import Harness
from tests.hosting.web import under_uvicorn
from tests.support.daemon import require
from tests.support.serving import ROOT
from tests.support.upstream import MockUpstream
from tests.support.waiting import collect, soon

EXAMPLES = ROOT / "examples"


def load(name, run_name=None):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name=run_name)


def run(*command, cwd, input=None):
    done = subprocess.run(command, cwd=cwd, input=input, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def test_git_log_lists_the_commits_of_a_leased_repository(tmp_path):
    require("git")
    run("git", "init", cwd=tmp_path)
    for subject in ("First", "Café"):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        run("git", *identity, "commit", "--allow-empty", "-m", subject, cwd=tmp_path)
    command = [sys.executable, "-m", "arcp", "run", "git-log", '{"count": 1}']
    command += ["--app", EXAMPLES / "git_log.py", "--grant-needs"]
    assert run(*command, cwd=tmp_path).split()[1:] == ["Café"]
    async with load("git_log")["runtime"].connect() as session:
        with pytest.raises(arcp.PermissionDenied):
            await soon(session.invoke("git-log", {"repository": tmp_path}))


@pytest.mark.parametrize(("answer", "result"), [(True, "released"), (False, "declined")])
async def test_a_release_waits_for_its_approval_across_a_restart(
    tmp_path, monkeypatch, answer, result
):
    monkeypatch.chdir(tmp_path)
    runtime = load("approval")["runtime"]
    async with Harness() as harness:
        session = await harness.connect(runtime, store="sqlite:///jobs.db")
        job = await session.submit("release", {"version": "1.4.0"})
        question = await harness.wait_for(job, events.InputRequired)
    assert not (tmp_path / "RELEASED").exists()
    async with Harness() as harness:
        session = await harness.connect(runtime, store="sqlite:///jobs.db")
        job = await session.subscribe(job.id)
        await job.answer(question.request_id, answer)
        assert await soon(job.result()) == result
    assert (tmp_path / "RELEASED").exists() == answer


@pytest.mark.parametrize(("crash", "approved"), [(False, True), (True, True), (True, False)])
async def test_the_chat_says_each_word_once_across_restarts(tmp_path, monkeypatch, crash, approved):
    monkeypatch.chdir(tmp_path)
    async with Harness() as harness:
        job = await (await harness.connect(load("chat")["runtime"])).submit("chat")
        await harness.wait_for(job, events.Text)
        await harness.restart(crash=crash)  # It is in the middle of its first sentence.
        await job.send("My kettle leaks")
        question = await harness.wait_for(job, events.InputRequired)
        await harness.restart(crash=crash)
        await job.answer(question.request_id, approved)
        await harness.advance(timedelta(days=2))
        await harness.restart(crash=crash)
        await job.send("bye")
        assert await soon(job.result()) == (["kettle"] if approved else [])
        seen = await collect(job.events())
    text = "".join(event.text for event in seen if isinstance(event, events.Text))
    assert [line.strip() for line in text.splitlines()] == [
        "What would you like to return: kettle or teapot? Say bye to leave.",
        f"{'The kettle is refunded' if approved else 'That was declined'}. Anything else?",
    ]
    assert [path.read_text() for path in tmp_path.glob("REFUNDS")] == ["kettle 40\n"] * approved


def test_the_chat_runs_from_a_shell(tmp_path):
    command = [sys.executable, "-m", "arcp", "run", "chat", "--app", EXAMPLES / "chat.py"]
    printed = run(*command, "--answer", "true", cwd=tmp_path, input="the teapot\nbye\n")
    assert json.loads(printed) == ["teapot"]
    assert (tmp_path / "REFUNDS").read_text() == "teapot 25\n"


async def test_the_fastapi_app_knows_a_caller_by_its_jwt(monkeypatch, capsys):
    monkeypatch.setenv("JWT_SECRET", "s" * 64)
    monkeypatch.setattr(sys, "argv", ["fastapi_app.py", "alice"])
    app = load("fastapi_app", "__main__")["app"]
    token = capsys.readouterr().out.strip()
    async with under_uvicorn(app) as address, httpx.AsyncClient(trust_env=False) as http:
        async with arcp.connect(f"ws://{address}/arcp", token=token) as session:
            assert await soon(session.invoke("greet", {"greeting": "Hi"})) == "Hi, alice"
        with pytest.raises(arcp.Unauthenticated):
            await arcp.connect(f"ws://{address}/arcp", token="not-a-jwt")
        assert (await http.get(f"http://{address}/agents")).json() == ["greet"]


def test_the_notebook_runs_as_a_script(tmp_path):
    printed = run(sys.executable, "-Werror", EXAMPLES / "notebook.py", cwd=tmp_path)
    assert printed.split("\n")[:4] == [
        "1 of 2 columns",
        "2 of 2 columns",
        "width,2.0",
        "height,20.0",
    ]


@pytest.fixture
def endpoint(monkeypatch):
    with MockUpstream() as upstream:
        monkeypatch.setenv("OPENAI_BASE_URL", upstream.openai["base_url"])
        monkeypatch.setenv("OPENAI_API_KEY", upstream.key)
        monkeypatch.setenv("no_proxy", "*")
        yield upstream


@pytest.fixture
async def llm(endpoint):
    async with load("llm")["runtime"].connect() as session:
        yield session


def chat(session, *, allowed="small", budget="USD:0.01"):
    request = {"model": "small", "prompt": "Why?"}
    return session.submit("chat", request, lease={"model.use": [allowed]}, budget=budget)


async def spent(job):
    seen = await collect(job.events())
    costs = (one.value for one in seen if getattr(one, "name", "") == "cost.inference")
    return sum(Decimal(str(cost)) for cost in costs)


async def test_the_llm_streams_its_text_and_is_charged_for_it(llm, endpoint):
    job = await chat(llm)
    pieces = await collect(job.stream())
    [request] = endpoint.requests
    assert len(pieces) > 1
    assert b"".join(pieces).decode() == request.text
    assert await spent(job) == request.usage.cost(input=1, output=4)


async def test_the_llm_says_what_it_needs(llm, endpoint):
    [agent] = llm.agents
    answer = await soon(llm.invoke("chat", {"model": "a/b", "prompt": "Why?"}, lease=agent.needs))
    assert answer == endpoint.requests[0].text


@pytest.mark.parametrize(
    ("options", "error"),
    [({"allowed": "other"}, arcp.PermissionDenied), ({"budget": "USD:0"}, arcp.BudgetExhausted)],
)
async def test_the_llm_is_not_called_without_a_lease_and_money(llm, endpoint, options, error):
    with pytest.raises(error):
        await soon(await chat(llm, **options))
    assert not endpoint.requests


async def test_half_an_answer_fails_the_job_and_is_charged(llm, endpoint):
    endpoint.cut()
    job = await chat(llm)
    with pytest.raises(arcp.InternalError):
        await soon(job)
    assert await spent(job) > 0
