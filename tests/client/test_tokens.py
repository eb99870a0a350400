"""A token callable is asked at each reconnect, and when the runtime finds its token expired."""

import asyncio

import pytest

import arcp
from tests.client.script import entries
from tests.support.waiting import first, soon, until

LIFE = 60


class Issuer:
    """Its tokens last `LIFE` seconds on the runtime's clock."""

    def __init__(self):
        self.clock = arcp.testing.ManualClock()
        self.issued = {}
        self.presented = []

    async def issue(self):
        token = f"token-{len(self.issued)}"
        self.issued[token] = self.clock.now() + LIFE
        return token

    def check(self, token):
        self.presented.append(token)
        until = self.issued.get(token)
        return until and arcp.Principal("alice", expires_at=until)


@pytest.fixture
def issuer():
    return Issuer()


@pytest.fixture
async def served(serve, issuer):
    return await serve(auth=issuer.check, clock=issuer.clock)


async def test_the_callable_is_asked_again_at_each_reconnect(served, issuer, dialect):
    proxy = await served.proxy()
    session = await served.connect(proxy.url, token=issuer.issue, dialect=dialect)
    for n in range(2):
        proxy.cut()
        assert await soon(session.invoke("echo", n)) == n
    assert issuer.presented == ["token-0", "token-1", "token-2"]


async def test_a_session_outlives_its_tokens(served, issuer, dialect):
    session = await served.connect(token=issuer.issue, dialect=dialect)
    running = await session.submit("ask")
    question = await first(running, arcp.events.InputRequired)
    for _ in range(2):
        issuer.clock.advance(LIFE)
        echoes = await soon(asyncio.gather(*(session.invoke("echo", n) for n in range(5))))
        assert echoes == list(range(5))
    assert issuer.presented == ["token-0", "token-1", "token-2"]
    assert len([job async for job in session.jobs(agent="echo")]) == 10
    await running.answer(question.request_id, "Ada")
    assert await soon(running) == {"answer": "Ada"}


async def test_an_upload_outlives_its_token(served, issuer, dialect):
    session = await served.connect(token=issuer.issue, dialect=dialect)
    data = bytes(range(256)) * 8192
    issuer.clock.advance(LIFE)
    assert await session.fetch_artifact(await soon(session.put_artifact(data))) == data


@pytest.mark.parametrize("source", ["text", "stale callable", "failing callable", "no reconnect"])
async def test_without_a_fresh_token_the_refusal_stands_and_jobs_go_on(
    served, issuer, dialect, source
):
    token = await issuer.issue()
    options = {
        "text": {"token": token},
        "stale callable": {"token": lambda: token},
        "failing callable": {"token": [token].pop},
        "no reconnect": {"token": issuer.issue, "reconnect": False},
    }[source]
    session = await served.connect(dialect=dialect, **options)
    running = await session.submit("ask")
    question = await first(running, arcp.events.InputRequired)
    issuer.clock.advance(LIFE)
    with pytest.raises(arcp.Unauthenticated, match="expired"):
        await soon(session.submit("echo"))
    await running.answer(question.request_id, "Ada")
    assert await soon(running) == {"answer": "Ada"}
    assert len(issuer.presented) == 1


async def test_a_fresh_token_that_is_refused_ends_the_session_with_that_cause(
    served, issuer, dialect
):
    tokens = ["forged", "forged", await issuer.issue()]
    session = await served.connect(token=tokens.pop, dialect=dialect)
    issuer.clock.advance(LIFE)
    with pytest.raises(arcp.Unavailable) as raised:
        await soon(session.submit("echo"))
    assert isinstance(raised.value.__cause__, arcp.Unauthenticated)


@pytest.mark.parametrize("voice", ["v1", "rfc1"], indirect=True)
async def test_a_request_is_sent_again_only_once(script, voice, issuer):
    session, peer = await script.connect(token=issuer.issue, reconnect=30)
    submitting, request = await script.ask(peer, session.submit("echo"))
    await peer.send(voice.nack(request, "UNAUTHENTICATED"))
    peer = await script.welcome()
    await peer.send(voice.nack(await peer.request(), "UNAUTHENTICATED"))
    with pytest.raises(arcp.Unauthenticated):
        await soon(submitting)
    assert (len(issuer.issued), entries(session)) == (2, 0)


@pytest.mark.parametrize("voice", ["rust"], indirect=True)
async def test_a_link_whose_jobs_would_be_lost_is_kept(script, voice, issuer):
    session, peer = await script.connect(token=issuer.issue, reconnect=30)
    submitting, request = await script.ask(peer, session.submit("echo"))
    await peer.send(voice.nack(request, "UNAUTHENTICATED"))
    with pytest.raises(arcp.Unauthenticated):
        await soon(submitting)
    assert len(issuer.issued) == 1


async def test_close_ends_a_renewal_whose_callable_hangs(served, issuer, dialect):
    asked = []

    async def token():
        asked.append(True)
        return await (issuer.issue() if len(asked) == 1 else asyncio.Event().wait())

    session = await served.connect(token=token, dialect=dialect)
    issuer.clock.advance(LIFE)
    submitting = asyncio.ensure_future(session.submit("echo"))
    await until(lambda: len(asked) == 2)
    await soon(session.close())
    with pytest.raises(arcp.Unavailable):
        await soon(submitting)
