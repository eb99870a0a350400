"""Passing each of the other nodes' hints to the part that it concerns."""

from arcp.runtime.core import hints
from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.core.logs import Logs
from arcp.runtime.jobs.mailbox import Mailbox
from arcp.runtime.jobs.outbox import Outbox
from arcp.runtime.upkeep.local_sessions import LocalSessions
from arcp.runtime.upkeep.membership import Membership


class HintListener:
    def __init__(
        self,
        *,
        agenda: Agenda,
        logs: Logs,
        mailbox: Mailbox,
        membership: Membership,
        outbox: Outbox,
        sessions: LocalSessions,
    ) -> None:
        self._agenda = agenda
        self._logs = logs
        self._mailbox = mailbox
        self._membership = membership
        self._outbox = outbox
        self._sessions = sessions

    def heard(self, text: str) -> None:
        match hints.parse(text):
            case hints.LogGrew(job_id, length):
                self._logs.heard(job_id, length)
            case Chore() as chore:
                self._agenda.add(chore)
            case hints.SignalReplied(signal_id):
                self._mailbox.heard_reply(signal_id)
            case hints.SessionResumed(session_id, epoch):
                older = self._sessions.get(session_id)
                if older is not None and older.epoch < epoch:
                    older.resumed_elsewhere()
            case hints.NodesChanged():
                self._membership.look_again()
            case hints.HooksOwed():
                self._outbox.alarm.ring()
