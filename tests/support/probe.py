"""All that the tests know of a running node's insides, so that only this file follows a change."""

from arcp.runtime.core.agenda import Chore
from arcp.runtime.doors.desk import Desk
from arcp.runtime.doors.turns import Turns


def probe(runtime):
    """The runtime's node as it is now, or `None` while it has none."""
    node = runtime._host.node
    return None if node is None else NodeProbe(node)


class NodeProbe:
    """It stays with its node, also after the runtime has replaced that."""

    def __init__(self, node):
        self._node = node
        self.id = node.id
        self._parts = node.parts
        self.store = node.parts.basics.store
        self.clock = node.parts.basics.clock
        self.stats = node.parts.stats
        self.service = node.parts.service

    def desk(self, caller):
        roster, share = self._parts.roster, self._parts.parties.share_of(caller.principal.name)
        return Desk(caller, self.service, roster=roster, turns=Turns(share))

    # What it holds

    @property
    def all_have_heard(self):
        return self._parts.roster.caught_up

    @property
    def open_requests(self):
        """How many known callers' requests its doors are serving."""
        return self._parts.roster._requests.total()

    @property
    def listeners(self):
        """How many callers at doors follow a job."""
        return len(self._parts.roster._listeners)

    @property
    def jobs(self):
        """Those that it owns, by id."""
        return {job.id: job for job in self._parts.jobs.all()}

    @property
    def free_slots(self):
        return self._parts.slots.free

    @property
    def all_slots_free(self):
        return self.free_slots == self._parts.slots.count

    @property
    def returning(self):
        """How many of its jobs wait for a slot to go on."""
        return len(self._parts.slots._requests)

    @property
    def commits(self):
        return self._parts.basics.journal.commits

    @property
    def sessions(self):
        """How many are attached."""
        return len(self._parts.roster)

    @property
    def links(self):
        return [LinkProbe(peer) for peer in self._parts.roster._peers]

    def link_of(self, session_id):
        return LinkProbe(self._parts.roster._sessions[session_id].peer)

    @property
    def open_logs(self):
        return dict(self._parts.logs._open)

    @property
    def background_tasks(self):
        return set(self._parts.basics.tasks._own)

    @property
    def keys_in_use(self):
        return set(self._parts.keys._locked)

    @property
    def retention_database(self):
        """Only the sweeper uses this way to the database."""
        return self.store.retention._database

    def cached_usage(self, principal):
        return self._parts.quotas._usage[principal]

    # What it knows

    @property
    def lost(self):
        return self._node.lost

    @property
    def store_failure(self):
        return self._parts.basics.journal.failure

    @property
    def has_peers(self):
        return self._parts.hints._has_peers

    @property
    def own_agents(self):
        return set(self._parts.registry.local)

    @property
    def known_agents(self):
        return {offer.id for offer in self._parts.registry.offers()}

    def default_version(self, agent):
        return self._parts.registry.resolve(agent).version

    # Making it act now

    async def committed(self):
        await self._parts.basics.journal.committed()

    async def sweep(self):
        await self._parts.sweeper.sweep()

    def forget_old_usage(self):
        self._parts.quotas.forget_old()

    def look_for_freed_jobs(self):
        self._parts.agenda.add(Chore.DUE)

    async def look_at_the_queue(self):
        await self._parts.scheduler._queue.take()

    def begin_drain(self):
        self._node.take_no_new_work()

    # Faults

    async def crash(self):
        """Stop as a killed process would, for good."""
        await self._node.halt()

    def crash_and_restart(self):
        self._node._give_up()
        self._node._on_lost()

    def cut_off(self, monkeypatch):
        """Make it believe that it cannot reach its database."""
        membership = type(self._parts.membership)
        monkeypatch.setattr(membership, "cut_off", property(lambda _: True), raising=False)

    def lose_hints_of_resumes(self, monkeypatch):
        monkeypatch.setattr(self._parts.hints, "session_resumed", lambda *_: None)

    def stop_sweeping(self, monkeypatch):
        async def sweep_nothing():
            pass

        monkeypatch.setattr(self._parts.sweeper, "sweep", sweep_nothing)


class LinkProbe:
    """One client's connection."""

    def __init__(self, peer):
        self._peer = peer
        self._connection = peer.link._receiver

    @property
    def attached(self):
        return self._connection._requests is not None and not self.delivery.detached

    @property
    def delivery(self):
        return self._connection._requests.session.delivery

    def follows(self, job_id):
        return self.attached and job_id in self.delivery.follows

    @property
    def link(self):
        return self._peer.link

    @property
    def reading(self):
        return self._peer._reading

    @property
    def has_requests_under_way(self):
        return bool(self._peer._request_bytes)

    @property
    def unanswered_submits(self):
        return self._connection._requests._submits.unanswered

    @property
    def unsent_bytes(self):
        return self._peer.link._transport.get_write_buffer_size()
