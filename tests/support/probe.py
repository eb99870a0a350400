"""All that the tests know of a running node's insides, so that only this file follows a change."""


def probe(runtime):
    """The runtime's node as it is now, or `None` while it has none."""
    node = runtime._host.node
    return None if node is None else NodeProbe(node)


class NodeProbe:
    """It stays with its node, also after the runtime has replaced that."""

    def __init__(self, node):
        self._node = node
        self.id = node.id
        self.store = node.store
        self.clock = node.clock
        self.stats = node.stats

    # What it holds

    @property
    def jobs(self):
        """Those that it owns, by id."""
        return dict(self._node.jobs)

    @property
    def free_slots(self):
        return self._node.slots.free

    @property
    def all_slots_free(self):
        return self.free_slots == self._node.settings.max_running

    @property
    def sessions(self):
        """How many are attached."""
        return len(self._node.sessions)

    @property
    def links(self):
        return [LinkProbe(connection) for connection in self._node.connections]

    def link_of(self, session_id):
        return LinkProbe(self._node.sessions.get(session_id))

    @property
    def open_logs(self):
        return dict(self._node.logs._open)

    @property
    def background_tasks(self):
        return set(self._node._tasks)

    @property
    def keys_in_use(self):
        return set(self._node.keys._claimed)

    def cached_usage(self, principal):
        return self._node.quotas._usage[principal]

    # What it knows

    @property
    def lost(self):
        return self._node.lost

    @property
    def store_failure(self):
        return self._node.journal.failure

    @property
    def has_peers(self):
        return self._node.cluster.membership.has_peers

    @property
    def own_agents(self):
        return set(self._node.agents.local)

    @property
    def known_agents(self):
        return {offer.id for offer in self._node.agents.offers()}

    def default_version(self, agent):
        return self._node.agents.resolve(agent).version

    # Making it act now

    async def committed(self):
        await self._node.journal.committed()

    async def sweep(self):
        await self._node.sweeper.sweep()

    def forget_old_usage(self):
        self._node.quotas.forget_old()

    def look_for_freed_jobs(self):
        self._node.dispatcher.look_at("due")

    # Faults

    async def crash(self):
        """Stop as a killed process would, for good."""
        await self._node.halt()

    def crash_and_restart(self):
        self._node._give_up()
        self._node.on_lost()

    def cut_off(self, monkeypatch):
        """Make it believe that it cannot reach its database."""
        membership = type(self._node.cluster.membership)
        monkeypatch.setattr(membership, "cut_off", property(lambda _: True), raising=False)

    def lose_hints_of_resumes(self, monkeypatch):
        monkeypatch.setattr(self._node.cluster, "session_moved", lambda *_: None)

    def stop_sweeping(self, monkeypatch):
        async def sweep_nothing():
            pass

        monkeypatch.setattr(self._node.sweeper, "sweep", sweep_nothing)


class LinkProbe:
    """One client's connection."""

    def __init__(self, connection):
        self._connection = connection

    @property
    def attached(self):
        return self._connection.attached

    @property
    def delivery(self):
        return self._connection.delivery

    @property
    def reading(self):
        return self._connection._reading

    @property
    def has_requests_under_way(self):
        return bool(self._connection._owed)

    @property
    def unanswered_submits(self):
        return self._connection._intake.unanswered

    @property
    def unsent_bytes(self):
        return self._connection.link._transport.get_write_buffer_size()
