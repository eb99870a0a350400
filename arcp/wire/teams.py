"""The requests of the teams feature, and their replies."""

from datetime import datetime
from typing import Any

from msgspec import Raw, field

from arcp.values import QuotaInfo, ScheduleInfo, Usage
from arcp.wire.messages import ABSENT, Count, Message, Name


class FetchInput(Message):
    """The envelope names the job."""

    offset: Count = 0


class InputData(Message):
    """A piece of the input's JSON, which takes `size` bytes in all."""

    data: bytes = b""
    size: int = 0
    request_id: str | None = None


class DeleteJob(Message):
    """The envelope names the job."""


class ListUsage(Message):
    since: str | None = None
    until: str | None = None
    by: list[Name] | None = None
    principal: Name | None = None
    cursor: str | None = None


class UsageRows(Message):
    rows: list[Usage] | None = None
    next_cursor: str | None = None
    request_id: str | None = None


class ListQuotas(Message):
    pass


class Quotas(Message):
    quotas: list[QuotaInfo] | None = None
    request_id: str | None = None


class ListSchedules(Message):
    pass


class Schedules(Message):
    schedules: list[ScheduleInfo] | None = None
    request_id: str | None = None


class ReadLog(Message):
    """The envelope names the job. With `before` the log is read backward."""

    after: Count = 0
    before: Count | None = None
    after_ts: datetime | None = None
    kinds: list[str] | None = None
    chunks: bool = True
    limit: Count | None = None


class LogPage(Message):
    """It covers the positions with `after < position <= through`."""

    events: list[tuple[int, Raw]] | None = None
    end: Raw = ABSENT
    after: int | None = None
    through: int | None = None
    request_id: str | None = None


class ListSteps(Message):
    """The envelope names the job."""

    after: Count = 0


class Step(Message, gc=False):
    id: str
    name: str
    state: str
    parent: str | None = None
    took: float | None = None
    nth_try: int | None = field(default=None, name="try")


class Steps(Message):
    steps: list[Step] | None = None
    after: int | None = None
    more: bool | None = None
    request_id: str | None = None


class DescribeAgent(Message):
    agent: Name = ""


class AgentDescription(Message):
    name: str | None = None
    version: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    needs: dict[str, list[str]] | None = None
    durable: bool | None = None
    input_name: str | None = None
    input_optional: bool | None = None
    input_default: Raw = ABSENT
    request_id: str | None = None


# Each has the name that follows the vendor's prefix.
REQUESTS: dict[str, type[Message]] = {
    "fetch_input": FetchInput,
    "delete": DeleteJob,
    "list_usage": ListUsage,
    "list_quotas": ListQuotas,
    "list_schedules": ListSchedules,
    "read_log": ReadLog,
    "list_steps": ListSteps,
    "describe_agent": DescribeAgent,
}
REPLIES: dict[str, type[Message]] = {
    "input_data": InputData,
    "usage": UsageRows,
    "quotas": Quotas,
    "schedules": Schedules,
    "log_page": LogPage,
    "steps": Steps,
    "agent": AgentDescription,
}
# The envelope of each of these names a job.
OF_A_JOB = (FetchInput, DeleteJob, ReadLog, ListSteps)
