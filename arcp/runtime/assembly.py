"""Building a node's parts, from the lowest layer up. This is the one place that knows them all."""

from typing import cast

from arcp.clock import Clock, SharedClock, SystemClock
from arcp.ids import new_id
from arcp.runtime.agents.execution import Executor
from arcp.runtime.agents.facilities import Facilities
from arcp.runtime.agents.tools import Toolbox
from arcp.runtime.core.agenda import Agenda
from arcp.runtime.core.artifacts import Artifacts
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.commons import Commons
from arcp.runtime.core.hints import Hints
from arcp.runtime.core.holdings import Holdings
from arcp.runtime.core.journal import Journal
from arcp.runtime.core.logs import Logs
from arcp.runtime.core.quotas import Quotas
from arcp.runtime.core.settings import Settings
from arcp.runtime.core.spending import Spending
from arcp.runtime.core.stats import Stats
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.core.timestamps import Timestamps
from arcp.runtime.jobs.mailbox import Mailbox
from arcp.runtime.jobs.outbox import Outbox
from arcp.runtime.jobs.places import Places
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.jobs.table import JobTable
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.models.service import ModelService
from arcp.runtime.registered import Registered
from arcp.runtime.rules.identity import Principal
from arcp.runtime.service.accounts import Accounts
from arcp.runtime.service.admission import Admission
from arcp.runtime.service.browsing import Browsing
from arcp.runtime.service.control import Control
from arcp.runtime.service.decisions import Decider
from arcp.runtime.service.deleting import Deleting
from arcp.runtime.service.descriptions import Descriptions
from arcp.runtime.service.directory import Directory
from arcp.runtime.service.following import Following
from arcp.runtime.service.job_inputs import JobInputs
from arcp.runtime.service.keys import Keys
from arcp.runtime.service.reruns import Reruns
from arcp.runtime.service.service import Service
from arcp.runtime.service.submitting import Submitting
from arcp.runtime.service.summaries import Summaries
from arcp.runtime.service.ticker import Ticker
from arcp.runtime.service.transfers import Transfers
from arcp.runtime.sessions.delivery import Sources
from arcp.runtime.sessions.parties import Parties
from arcp.runtime.sessions.peer import Origin
from arcp.runtime.sessions.roster import Roster
from arcp.runtime.sessions.server import SessionServer
from arcp.runtime.upkeep.hint_listener import HintListener
from arcp.runtime.upkeep.hook_runner import HookRunner
from arcp.runtime.upkeep.membership import Membership
from arcp.runtime.upkeep.queue import Queue
from arcp.runtime.upkeep.remote_logs import RemoteLogs
from arcp.runtime.upkeep.scheduler import Scheduler
from arcp.runtime.upkeep.signal_reader import SignalReader
from arcp.runtime.upkeep.sweeper import Sweeper
from arcp.store.database import SharedDatabase
from arcp.store.rows import JobRow
from arcp.store.store import Store
from arcp.transport import memory
from arcp.transport.link import Link


async def gather_basics(settings: Settings, store: Store) -> Basics:
    """Nodes that share a database take their ids and their time from it."""
    clock: Clock = settings.clock or SystemClock()
    node_id = new_id("node")
    if store.shared:
        database = cast(SharedDatabase, store.database)
        node_id = database.name
        if settings.clock is None:
            clock = SharedClock(await database.time())
    journal, tasks = Journal(store, node_id), Tasks()
    return Basics(
        node_id=node_id,
        settings=settings,
        clock=clock,
        timestamps=Timestamps(clock),
        store=store,
        journal=journal,
        tasks=tasks,
        spending=Spending(settings, clock, journal, tasks),
        holdings=Holdings(settings.limits.held_bytes),
        commons=Commons(),
    )


class Parts:
    """No part is given this object. Each gets the few others that its constructor names."""

    def __init__(self, basics: Basics, registered: Registered) -> None:
        self.basics = basics
        self.registry = registered.agents
        self._registered = registered
        self.models = ModelService(basics, registered.routes)
        self.roster = Roster(basics.settings.limits.sessions)
        self.parties = Parties(basics.settings.limits.buffered_bytes)
        self._build_core()
        self._build_jobs()
        self._build_agents(registered.tools)
        self._build_upkeep()
        self._build_service()
        self._build_sessions()

    def _build_core(self) -> None:
        basics, limits = self.basics, self.basics.settings.limits
        self.logs = Logs()
        self.stats = Stats()
        self.agenda = Agenda(basics.clock)
        self.hints = Hints(basics.store)
        self.quotas = Quotas(limits, basics.store.jobs, basics.journal)
        self.artifacts = Artifacts(basics.store.artifacts, self.quotas, limits, basics.clock)

    def _build_jobs(self) -> None:
        basics = self.basics
        places = Places(basics, self.agenda, self.hints)
        self.slots = Slots(basics.settings.max_running, self.agenda, places)
        self.vault = Vault(basics, self.stats)
        self.mailbox = Mailbox(basics.store.jobs, basics.journal, self.agenda, self.hints)
        self.outbox = Outbox(basics, self._registered.hooks, self.hints)
        self.jobs = JobTable(
            basics,
            logs=self.logs,
            stats=self.stats,
            agenda=self.agenda,
            hints=self.hints,
            mailbox=self.mailbox,
            vault=self.vault,
            outbox=self.outbox,
        )

    def _build_agents(self, tools: Toolbox) -> None:
        facilities = Facilities(
            basics=self.basics,
            artifacts=self.artifacts,
            tools=tools,
            models=self.models,
            vault=self.vault,
            slots=self.slots,
            catalogue=self.registry,
            dial_as_parent=self._dial_as_parent,
        )
        self.executor = Executor(facilities)

    def _dial_as_parent(self, parent: JobRow) -> Link:
        ours, theirs = memory.pair()
        self.sessions.accept(theirs, Origin(trusted=Principal(parent.principal), parent=parent))
        return ours

    def _build_upkeep(self) -> None:
        basics = self.basics
        self.remote_logs = RemoteLogs(self.logs, basics.store, basics.tasks, basics.clock)
        self.sweeper = Sweeper(basics, sessions=self.roster, quotas=self.quotas)
        self.hook_runner = HookRunner(
            basics, hooks=self._registered.hooks, outbox=self.outbox, stats=self.stats
        )
        self.membership = Membership(
            basics,
            registry=self.registry,
            slots=self.slots,
            sessions=self.roster,
            agenda=self.agenda,
            hints=self.hints,
            outbox=self.outbox,
        )
        self.hint_listener = HintListener(
            agenda=self.agenda,
            logs=self.logs,
            mailbox=self.mailbox,
            membership=self.membership,
            outbox=self.outbox,
            sessions=self.roster,
        )
        queue = Queue(
            basics,
            agenda=self.agenda,
            jobs=self.jobs,
            slots=self.slots,
            registry=self.registry,
            executor=self.executor,
            vault=self.vault,
        )
        self.scheduler = Scheduler(
            basics,
            agenda=self.agenda,
            jobs=self.jobs,
            catalogue=self.registry,
            membership=self.membership,
            queue=queue,
            signals=SignalReader(
                basics,
                agenda=self.agenda,
                jobs=self.jobs,
                mailbox=self.mailbox,
                queue=queue,
                catalogue=self.registry,
            ),
        )

    def _build_service(self) -> None:
        basics, store = self.basics, self.basics.store
        self.keys = Keys()
        directory = Directory(store.jobs, basics.clock)
        decider = Decider(basics, registry=self.registry, slots=self.slots, vault=self.vault)
        admission = Admission(
            basics,
            jobs=self.jobs,
            slots=self.slots,
            registry=self.registry,
            executor=self.executor,
            vault=self.vault,
            quotas=self.quotas,
            keys=self.keys,
            stats=self.stats,
        )
        submitting = Submitting(
            basics,
            registry=self.registry,
            keys=self.keys,
            quotas=self.quotas,
            decider=decider,
            admission=admission,
            reruns=Reruns(basics, directory=directory, registry=self.registry),
        )
        inputs = JobInputs(basics, directory=directory, registry=self.registry)
        self.service = Service(
            submitting=submitting,
            inputs=inputs,
            summaries=Summaries(store.jobs, directory=directory, inputs=inputs),
            browsing=Browsing(store, directory),
            descriptions=Descriptions(self.registry),
            deleting=Deleting(basics, directory=directory, sweeper=self.sweeper, logs=self.logs),
            accounts=Accounts(basics),
            ticker=Ticker(
                basics,
                schedules=self._registered.schedules,
                submitting=submitting,
                registry=self.registry,
                slots=self.slots,
            ),
            directory=directory,
            following=Following(
                directory=directory,
                logs=self.logs,
                remote=self.remote_logs,
                stored=store.jobs,
            ),
            control=Control(
                basics,
                directory=directory,
                jobs=self.jobs,
                mailbox=self.mailbox,
                quotas=self.quotas,
            ),
            transfers=Transfers(
                self.artifacts,
                store.jobs.listings,
                basics.clock,
                basics.settings.default_ttl(durable=store.durable),
            ),
            describe_nodes=self.membership.describe,
        )

    def _build_sessions(self) -> None:
        self.sessions = SessionServer(
            self.basics,
            self.service,
            roster=self.roster,
            catalogue=self.registry,
            sources=Sources(logs=self.logs, remote_logs=self.remote_logs, vault=self.vault),
            hints=self.hints,
            parties=self.parties,
        )
