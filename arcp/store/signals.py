"""Reading the signals that wait for a reply, in pages that are bounded in bytes."""

from msgspec import Struct

from arcp.store import parts, rows
from arcp.store.database import Sql
from arcp.store.rows import AnswerSignal, MessageSignal, Signal

PAGE = 128
PAGE_SIZE = 1024 * 1024

_SMALL = 8 * 1024  # A larger body is read by itself, so that the page can end before the next.


class OpenSignal(Struct, kw_only=True):
    """A signal that has no reply yet."""

    id: str
    signal: Signal
    job_id: str
    job_owner: str | None
    job_ended: bool
    size: int


def is_full(page: list[OpenSignal]) -> bool:
    return len(page) >= PAGE or sum(one.size for one in page) >= PAGE_SIZE


async def read_open(sql: Sql, node: str, after: str) -> list[OpenSignal]:
    found = await sql.rows(
        f"SELECT s.job_id, s.id, CASE WHEN length(s.body) <= {_SMALL} THEN s.body END, j.node, "
        "j.finished_at FROM arcp_signals s CROSS JOIN arcp_jobs j WHERE s.reply IS NULL "
        "AND s.id > ? AND j.id = s.job_id AND (j.node = ? OR j.node IS NULL) ORDER BY s.id LIMIT ?",
        after,
        node,
        PAGE,
    )
    page: list[OpenSignal] = []
    size = 0
    for job_id, id, small, owner, finished_at in found:
        if size >= PAGE_SIZE:
            break
        if (body := small or await _body(sql, job_id, id)) is not None:
            signal, own = rows.decode_signal(body), len(body)
            if isinstance(signal, AnswerSignal | MessageSignal) and signal.reference:
                own += parts.size_of(signal.reference)  # Its reader will hold the value too.
            size += own
            one = OpenSignal(
                id=id,
                signal=signal,
                job_id=job_id,
                job_owner=owner,
                job_ended=finished_at is not None,
                size=own,
            )
            page.append(one)
    return page


async def _body(sql: Sql, job_id: str, id: str) -> bytes | None:
    found = await sql.rows(
        "SELECT body FROM arcp_signals WHERE job_id = ? AND id = ? AND reply IS NULL", job_id, id
    )
    return found[0][0] if found else None
