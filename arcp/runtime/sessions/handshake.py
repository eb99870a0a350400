"""Opening a session, or resuming one in either form (§6.2, §6.3)."""

import asyncio
import math
import sys
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import Struct

from arcp import typed
from arcp.errors import InternalError, InvalidRequest, ResumeWindowExpired, Unauthenticated
from arcp.ids import new_id, new_resume_token
from arcp.runtime.core.authentication import digest, permissions_of
from arcp.runtime.rules import identity
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.ledger import Followed, Ledger, Span
from arcp.runtime.sessions.delivery import Delivery
from arcp.store.batch import Write
from arcp.store.database import Row
from arcp.version import __version__
from arcp.wire import features, profiles
from arcp.wire import messages as m

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection

T = TypeVar("T")


class _Terms(Struct, omit_defaults=True):
    """What a resume without a hello takes over. This is a stored format."""

    principal: str
    features: list[str]
    profile: str
    dialect: str
    max_frame_size: int
    claims: dict[str, Any] = {}
    expires_at: float | None = None
    voucher: str = ""


async def perform(connection: "Connection", frame: m.Frame) -> m.Welcome:
    """Give `connection` its session. Whatever fails later, an attached session gets detached."""
    assert isinstance(frame.message, m.Hello | m.Resume)
    node, message = connection.node, frame.message
    node.journal.require_store()
    hello = message if isinstance(message, m.Hello) else None
    resume = message.resume if isinstance(message, m.Hello) else message
    token = new_resume_token()
    if resume is None:
        assert hello is not None
        terms = await _agree(connection, frame.id, hello, token)
        await _open(connection, terms, token)
    else:
        await _resume(connection, frame, resume, token)
    return _welcome(connection, token)


async def _agree(
    connection: "Connection", message_id: str | None, hello: m.Hello, resume_token: str
) -> _Terms:
    node = connection.node
    offered = hello.capabilities or m.Capabilities()
    token = (
        hello.auth.token if hello.auth and hello.auth.scheme in ("bearer", "signed_jwt") else None
    )
    authenticator = node.settings.authenticator
    principal = connection.trusted or await _promptly(connection, authenticator.identify(token))
    if offered.encodings and "json" not in offered.encodings:
        raise InvalidRequest("this runtime has only the json encoding")
    terms = _Terms(
        principal.name,
        [feature for feature in node.features if feature in (offered.features or ())],
        profiles.of_client(message_id, hello).name,
        connection.codec.dialect,
        offered.max_frame_size or m.ASSUMED_FRAME_SIZE,
        expires_at=identity.deadline_of(principal),
        voucher="" if connection.trusted else authenticator.voucher(token, resume_token),
    )
    with suppress(InvalidRequest):  # such claims are lost only to a resume that brings no token
        terms.claims = msgspec.json.decode(typed.encode(dict(principal.claims), "claims"))
    await _apply(connection, terms, principal)
    return terms


async def _apply(connection: "Connection", terms: _Terms, principal: Principal) -> None:
    node = connection.node
    if connection.parent is None:
        identity.require_current(principal, node.clock.now())
    # A child's authority comes from its parent's lease, which the policy has capped already.
    policy = node.settings.policy if connection.parent is None else None
    connection.permissions = await _promptly(
        connection, permissions_of(policy, principal, connection.exposed)
    )
    connection.principal = principal
    connection.features = _shared_set(tuple(terms.features))
    connection.max_frame_size = terms.max_frame_size
    if connection.codec.dialect == "v1":
        connection.codec.profile = profiles.CLIENTS[terms.profile]


async def _promptly(connection: "Connection", users_code: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(connection.node.settings.limits.handshake_timeout):
            return await users_code
    except TimeoutError:
        raise InternalError("checking the caller took too long") from None


_shared_set = lru_cache(maxsize=64)(frozenset[str])


def _attach(connection: "Connection", session_id: str, epoch: int, ledger: Ledger) -> None:
    connection.codec.session_id = session_id
    connection.delivery = Delivery(connection, session_id, epoch, ledger)
    connection.attached = True
    connection.node.sessions.add(connection)


async def _open(connection: "Connection", terms: _Terms, token: str) -> None:
    node, session_id = connection.node, new_id("sess")
    if connection.parent is None:
        node.sessions.require_room(terms.principal)
    row = (session_id, digest(token), node.id, msgspec.json.encode(terms))
    node.journal.write(Write.OPEN_SESSION, row)
    _attach(connection, session_id, 0, Ledger())
    await node.journal.confirm()


async def _resume(connection: "Connection", frame: m.Frame, resume: m.Resume, token: str) -> None:
    node, hello = connection.node, frame.message
    fresh = await _agree(connection, frame.id, hello, token) if isinstance(hello, m.Hello) else None
    old_hash = digest(resume.resume_token)
    row = await node.store.sessions.by_token(old_hash)
    lapsed = row is not None and row.expires_at is not None and row.expires_at <= node.clock.now()
    if row is None or lapsed or resume.session_id not in (None, row.id):
        raise ResumeWindowExpired(
            "the resume token is unknown, used or expired; start a new session"
        )
    terms = msgspec.json.decode(row.terms, type=_Terms)
    if terms.dialect != connection.codec.dialect:
        raise InvalidRequest(f"the session speaks the {terms.dialect} dialect")
    if fresh is None:
        principal = Principal(terms.principal, terms.claims, terms.expires_at)
        if connection.trusted is None:
            principal, terms.voucher = node.settings.authenticator.renew(
                principal, terms.voucher, resume.resume_token, token
            )
        await _apply(connection, terms, principal)
    elif fresh.principal != terms.principal:
        raise Unauthenticated("the session belongs to another principal")
    if (older := node.sessions.get(row.id)) is not None:
        older.drop("the session was resumed on another connection")
    node.sessions.require_room(terms.principal)
    await node.journal.confirm()  # the older connection's ledger is in the store after this

    def restore(
        epoch: int, rows: Sequence[Row]
    ) -> tuple[int, Ledger, dict[str, Followed], list[Span]]:
        ledger, follows = Ledger.restore(rows)
        return epoch, ledger, follows, ledger.since(resume.last_event_seq)

    epoch, ledger, follows, replay = await node.store.sessions.take(
        old_hash, digest(token), msgspec.json.encode(fresh or terms), node.id, restore
    )
    _attach(connection, row.id, epoch, ledger)
    connection.delivery.restore(follows, replay)
    node.cluster.session_moved(row.id, epoch)
    await _find_logs(connection, {span.route.job_id for span in replay})


async def _find_logs(connection: "Connection", replayed: set[str]) -> None:
    delivery, node = connection.delivery, connection.node
    lengths = await node.store.jobs.log_lengths(list(replayed | delivery.follows.keys()))
    if replayed - lengths.keys():
        raise ResumeWindowExpired("the events to replay have been deleted; start a new session")
    for job_id, follow in delivery.follows.items():
        # One more than there is makes the backlog find that a deleted job is gone, and say so.
        node.logs.heard(job_id, lengths.get(job_id, follow.cursor + 1))
        delivery.fall_behind(follow)


def _welcome(connection: "Connection", token: str) -> m.Welcome:
    node, agreed = connection.node, connection.features
    settings = node.settings
    exact = features.DETAILS in agreed
    interval = settings.heartbeat if exact else math.ceil(settings.heartbeat)
    agents = node.agents.describe(
        connection.permissions.may_run, schemas=features.SCHEMAS in agreed
    )
    return m.Welcome(
        runtime=m.Software("arcp", __version__),
        session_id=connection.delivery.session_id,
        resume_token=token,
        resume_window_sec=math.ceil(settings.resume_window),
        heartbeat_interval_sec=interval
        if features.HEARTBEAT in agreed and connection.trusted is None
        else None,
        capabilities=m.Capabilities(
            ["json"],
            [feature for feature in node.features if feature in agreed],
            agents,
            min(settings.limits.frame_size, connection.link.frame_limit or sys.maxsize),
        ),
        accepted_at=node.stamp().decode(),
        store_id=node.store.id if features.DURABLE_KEYS in agreed else None,
    )
