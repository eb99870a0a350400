"""The statements that a group commit can hold. Each class's fields are its parameters, in order."""

from typing import ClassVar

from msgspec import Struct


class Write(Struct, gc=False):
    statement: ClassVar[str]


# Jobs


class UpdateJob(Write):
    statement = (
        "UPDATE arcp_jobs SET status = ?, node = ?, due_at = ?, state = ?, finished_at = ?, "
        "retain_until = ?, sweep_at = ?, wake_at = ?, stranded = ? WHERE id = ?"
    )
    status: str
    node: str | None
    due_at: float | None
    state: bytes
    finished_at: float | None
    retain_until: float | None
    sweep_at: float | None
    wake_at: float | None
    stranded: int | None
    job_id: str


class UpdateSpec(Write):
    statement = "UPDATE arcp_jobs SET spec = ? WHERE id = ?"
    spec: bytes
    job_id: str


class AppendLog(Write):
    statement = "INSERT INTO arcp_log VALUES (?, ?, ?)"
    job_id: str
    last_position: int
    records: bytes


class NoteNumbering(Write):
    """From `position` on, the job's submitter numbers its records from `seq`."""

    statement = "INSERT INTO arcp_marks VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    job_id: str
    position: int
    seq: int


class AddMemo(Write):
    statement = "INSERT INTO arcp_memos VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    job_id: str
    name: str
    data: bytes | memoryview


class AddPart(Write):
    """For a job that may be on any node, or gone. So the commit itself charges for it."""

    statement = "INSERT INTO arcp_memos VALUES (?, ?, ?)"
    job_id: str
    name: str
    data: memoryview


class AddCall(Write):
    statement = "INSERT INTO arcp_calls VALUES (?, ?, ?)"
    job_id: str
    number: int
    entry: bytes


class AddLabel(Write):
    statement = "INSERT INTO arcp_labels VALUES (?, ?, ?, ?)"
    job_id: str
    label: str
    principal: str
    created_at: float


class SetApprover(Write):
    statement = (
        "INSERT INTO arcp_approvers VALUES (?, ?, ?, ?) "
        "ON CONFLICT (job_id, principal) DO UPDATE SET standing = excluded.standing"
    )
    ENDED: ClassVar[int] = 0
    LIVE: ClassVar[int] = 1
    AWAITED: ClassVar[int] = 2
    job_id: str
    principal: str
    created_at: float
    standing: int


class AddWatcher(Write):
    statement = "INSERT INTO arcp_watchers VALUES (?, ?, NULL) ON CONFLICT DO NOTHING"
    job_id: str
    session_id: str


class PostSignal(Write):
    statement = "INSERT INTO arcp_signals VALUES (?, ?, ?, NULL)"
    job_id: str
    signal_id: str
    body: bytes


class PostToLiveJob(Write):
    """For a signal that nobody waits on, and that a job which is gone has no use for."""

    statement = (
        "INSERT INTO arcp_signals (job_id, id, body) "
        "SELECT id, ?, ? FROM arcp_jobs WHERE id = ? AND finished_at IS NULL"
    )
    signal_id: str
    body: bytes
    job_id: str


class PostToLiveJobs(Write):
    """The same for a crowd, in one statement. It is not charged, so a job may get only a few.

    Each signal's id is `stem` and then the 16 random characters of its job's id.
    """

    statement = (
        "INSERT INTO arcp_signals (job_id, id, body) SELECT id, ? || substr(id, 15), ? "
        "FROM arcp_jobs WHERE id {in} AND finished_at IS NULL {for_key_share}"
    )
    stem: str
    body: bytes
    job_ids: list[str]


class ReplyToSignal(Write):
    statement = "UPDATE arcp_signals SET reply = ? WHERE job_id = ? AND id = ? AND reply IS NULL"
    reply: bytes
    job_id: str
    signal_id: str


# Caps


class FreePlace(Write):
    statement = "DELETE FROM arcp_places WHERE node = ? AND number = ?"
    node: str
    number: int


class DateStart(Write):
    statement = "UPDATE arcp_starts SET started_at = ? WHERE agent = ? AND number = ?"
    started_at: float
    agent: str
    number: int


# Schedules


class RecordTick(Write):
    """It commits with the tick's job, and does nothing if that was taken out of the commit."""

    statement = (
        "UPDATE arcp_schedules SET version = version + 1, node = NULL, done_at = ?, last_at = ?, "
        "last_job_id = ?, last_problem = NULL "
        "WHERE name = ? AND EXISTS (SELECT 1 FROM arcp_jobs WHERE id = ?)"
    )
    done_at: float
    last_at: float
    last_job_id: str
    name: str
    only_with_job: str


# Artifacts


class PinArtifact(Write):
    """Keep the artifact for as long as the job lives."""

    statement = "INSERT INTO arcp_pins VALUES (?, ?) ON CONFLICT DO NOTHING"
    job_id: str
    artifact_id: str


class UnpinArtifacts(Write):
    statement = "DELETE FROM arcp_pins WHERE job_id = ?"
    job_id: str


class DateArtifact(Write):
    statement = "UPDATE arcp_artifacts SET expires_at = ? WHERE id = ? AND expires_at IS NULL"
    expires_at: float
    artifact_id: str


class DateJobsArtifacts(Write):
    statement = "UPDATE arcp_artifacts SET expires_at = ? WHERE job_id = ? AND expires_at IS NULL"
    expires_at: float
    job_id: str


# Credentials


class ReserveCredential(Write):
    statement = "INSERT INTO arcp_credentials VALUES (?, ?, NULL, ?, 0, NULL)"
    credential_id: str
    job_id: str
    revoke_at: float


class KeepCredential(Write):
    statement = "UPDATE arcp_credentials SET sealed = ?, revoke_at = NULL WHERE id = ?"
    sealed: bytes
    credential_id: str


class ForgetCredential(Write):
    statement = "DELETE FROM arcp_credentials WHERE id = ?"
    credential_id: str


class RetireCredential(Write):
    statement = "UPDATE arcp_credentials SET sealed = NULL, revoke_at = 0 WHERE id = ?"
    credential_id: str


class RetireJobsCredentials(Write):
    statement = (
        "UPDATE arcp_credentials SET sealed = NULL, revoke_at = 0 "
        "WHERE job_id = ? AND revoke_at IS NULL"
    )
    job_id: str


# Hooks


class OweHookCall(Write):
    statement = "INSERT INTO arcp_hook_calls VALUES (?, ?, ?, ?, ?, NULL, 0, NULL, ?, ?)"
    call_id: str
    hook: str
    principal: str
    job_id: str
    due_at: float
    charged: int
    data: bytes


# Sessions


class OpenSession(Write):
    statement = "INSERT INTO arcp_sessions VALUES (?, ?, 0, ?, NULL, ?, ?)"
    session_id: str
    token_hash: bytes
    node: str
    terms: bytes
    principal: str


class ExtendLedger(Write):
    statement = "INSERT INTO arcp_ledger VALUES (?, ?, ?)"
    session_id: str
    number: int
    entries: bytes


class TrimLedger(Write):
    statement = "DELETE FROM arcp_ledger WHERE session_id = ? AND number < ?"
    session_id: str
    first_kept: int


class DetachSession(Write):
    statement = "UPDATE arcp_sessions SET node = NULL, expires_at = ? WHERE id = ?"
    expires_at: float
    session_id: str


# A commit runs its statements in this order, each once, over all its rows.
ORDER: tuple[type[Write], ...] = (
    UpdateJob,
    UpdateSpec,
    AppendLog,
    NoteNumbering,
    AddMemo,
    AddPart,
    AddCall,
    AddLabel,
    SetApprover,
    AddWatcher,
    PostSignal,
    PostToLiveJob,
    PostToLiveJobs,
    ReplyToSignal,
    FreePlace,
    DateStart,
    RecordTick,
    PinArtifact,
    UnpinArtifacts,
    DateArtifact,
    DateJobsArtifacts,
    ReserveCredential,
    KeepCredential,
    ForgetCredential,
    RetireCredential,
    RetireJobsCredentials,
    OweHookCall,
    OpenSession,
    ExtendLedger,
    TrimLedger,
    DetachSession,
)
