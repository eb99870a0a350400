"""The requests of the teams feature, and their replies."""

from arcp.values import QuotaInfo, ScheduleInfo, Usage
from arcp.wire.messages import Count, Message, Name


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


# Each has the name that follows the vendor's prefix.
REQUESTS: dict[str, type[Message]] = {
    "fetch_input": FetchInput,
    "delete": DeleteJob,
    "list_usage": ListUsage,
    "list_quotas": ListQuotas,
    "list_schedules": ListSchedules,
}
REPLIES: dict[str, type[Message]] = {
    "input_data": InputData,
    "usage": UsageRows,
    "quotas": Quotas,
    "schedules": Schedules,
}
