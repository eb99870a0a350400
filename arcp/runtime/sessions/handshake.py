"""Opening a session, or resuming one in either form (§6.2, §6.3)."""

import sys
from functools import lru_cache, partial

import msgspec

from arcp.errors import InvalidRequest, ResumeWindowExpired, Unauthenticated
from arcp.ids import new_id, new_resume_token
from arcp.runtime.core.authentication import digest
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.hints import Hints
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.ledger import Ledger
from arcp.runtime.rules.offers import Catalogue
from arcp.runtime.sessions import restoring, vendor_fields
from arcp.runtime.sessions.delivery import Delivery, Sources
from arcp.runtime.sessions.pacer import Pacers
from arcp.runtime.sessions.parties import Parties
from arcp.runtime.sessions.peer import Peer
from arcp.runtime.sessions.roster import Roster
from arcp.runtime.sessions.session import Session
from arcp.runtime.sessions.terms import Agreement, Negotiator, Terms, promised
from arcp.store.writes import OpenSession
from arcp.version import __version__
from arcp.wire import features, v1
from arcp.wire import messages as m

_ENVELOPE_SIZE = 8192

# Most sessions agree on the same features, and so can share one set.
_shared_set = lru_cache(maxsize=64)(frozenset[str])


class Handshake:
    """It attaches a session before the last steps that can fail. The peer's end detaches it."""

    def __init__(
        self,
        basics: Basics,
        *,
        roster: Roster,
        catalogue: Catalogue,
        sources: Sources,
        hints: Hints,
        parties: Parties,
    ) -> None:
        self._basics = basics
        self._journal = basics.journal
        self._store = basics.store
        self._negotiator = Negotiator(basics.settings, basics.clock, durable=basics.store.durable)
        self._roster = roster
        self._catalogue = catalogue
        self._sources = sources
        self._hints = hints
        self._pacers = Pacers(basics)
        self._parties = parties

    async def perform(
        self, peer: Peer, frame: m.Frame, greeting: m.Hello | m.Resume
    ) -> tuple[Session, m.Welcome]:
        self._journal.require_store()
        token = new_resume_token()
        if isinstance(greeting, m.Resume):
            session = await self._resume(peer, greeting, None, token)
        else:
            agreement = await self._negotiator.agree(peer, frame, greeting, token)
            peer.join(self._parties.share_of(agreement.principal.name))
            if greeting.resume is None:
                session = await self._open(peer, agreement, token)
            else:
                session = await self._resume(peer, greeting.resume, agreement, token)
        return session, self._welcome(session, token)

    async def _open(self, peer: Peer, agreement: Agreement, token: str) -> Session:
        if not peer.origin.internal:
            self._roster.require_room(agreement.principal.name)
        id, terms = new_id("sess"), msgspec.json.encode(agreement.terms)
        name = agreement.principal.name
        self._journal.write(OpenSession(id, digest(token), self._basics.node_id, terms, name))
        session = self._attach(peer, agreement, id, 0, Ledger())
        await self._journal.confirm(about=id)
        return session

    async def _resume(
        self, peer: Peer, resume: m.Resume, agreement: Agreement | None, token: str
    ) -> Session:
        old_hash, now = digest(resume.resume_token), self._basics.clock.now
        row = await self._store.sessions.by_token(old_hash)
        lapsed = row is not None and row.expires_at is not None and row.expires_at <= now()
        if row is None or lapsed or resume.session_id not in (None, row.id):
            raise ResumeWindowExpired(
                "the resume token is unknown, used or expired; start a new session"
            )
        stored = msgspec.json.decode(row.terms, type=Terms)
        if agreement is not None and agreement.terms.principal != stored.principal:
            raise Unauthenticated("the session belongs to another principal")
        if agreement is None and (stored.dialect, peer.codec.dialect) == ("v1", "rfc1"):
            peer.speak(v1.RuntimeSide())  # Its unknown field `timestamp` must be ignored (§5).
        if stored.dialect != peer.codec.dialect:
            raise InvalidRequest(f"the session speaks the {stored.dialect} dialect")
        if agreement is None:
            agreement = await self._negotiator.renew(peer, stored, resume.resume_token, token)
            peer.join(self._parties.share_of(stored.principal))
        vendor_fields.drop_unagreed(resume, frozenset(agreement.terms.features))
        if (older := self._roster.get(row.id)) is not None:
            older.resumed_elsewhere()
        self._roster.require_room(stored.principal)
        await self._journal.confirm()  # After this, the older link's ledger is in the store.
        terms, node = msgspec.json.encode(agreement.terms), self._basics.node_id
        take = partial(self._store.sessions.take, old_hash, digest(token), terms, node)
        pacer = self._pacers.of(stored.principal)
        restored = await restoring.take(self._store, pacer, peer, row.id, resume, take)
        session = self._attach(peer, agreement, row.id, restored.epoch, restored.ledger)
        session.delivery.restore(restored.follows, restored.replay)
        self._hints.session_resumed(row.id, restored.epoch)
        await restoring.require_still_visible(self._store, session.caller, restored)
        await restoring.follow_again(self._store, session.delivery, restored)
        return session

    def _attach(
        self, peer: Peer, agreement: Agreement, id: str, epoch: int, ledger: Ledger
    ) -> Session:
        terms = agreement.terms
        agreed = _shared_set(self._negotiator.on_link(peer, terms))
        takes_chunks = features.RESULT_CHUNK in agreed
        caller = Caller(
            principal=agreement.principal,
            permissions=agreement.permissions,
            parent=peer.origin.parent,
            session_id=id,
            features=agreed,
            inline_limit=None if takes_chunks else terms.max_frame_size - _ENVELOPE_SIZE,
        )
        delivery = Delivery(
            id,
            epoch,
            ledger,
            principal=terms.principal,
            peer=peer,
            agreed=agreed,
            basics=self._basics,
            sources=self._sources,
            pacer=self._pacers.of(terms.principal),
        )
        session = Session(
            id=id, caller=caller, peer=peer, delivery=delivery, max_frame_size=terms.max_frame_size
        )
        peer.codec.session_id = id
        self._roster.attach(session)
        peer.on_gone(partial(self._roster.detach, session))
        return session

    def _welcome(self, session: Session, token: str) -> m.Welcome:
        settings, caller, peer = self._basics.settings, session.caller, session.peer
        agreed = caller.features
        interval = None
        if features.HEARTBEAT in agreed and peer.origin.trusted is None:
            interval = promised(settings.heartbeat, agreed)
        agents = self._catalogue.describe(
            caller.permissions.may_run, schemas=features.SCHEMAS in agreed
        )
        return m.Welcome(
            runtime=m.Software("arcp", __version__),
            session_id=session.id,
            resume_token=token,
            resume_window_sec=promised(settings.resume_window, agreed),
            heartbeat_interval_sec=interval,
            capabilities=m.Capabilities(
                encodings=["json"],
                features=[feature for feature in self._negotiator.features if feature in agreed],
                agents=agents,
                max_frame_size=min(
                    settings.limits.frame_size, peer.link.frame_limit or sys.maxsize
                ),
            ),
            accepted_at=self._basics.timestamps.now().decode(),
            store_id=self._store.id if features.DURABLE_KEYS in agreed else None,
            principal=caller.name if features.TEAMS in agreed else None,
        )
