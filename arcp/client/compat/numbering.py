"""Event numbers on runtimes that do not keep one plain sequence for a session."""

from arcp.client.compat.watch import ForeignWatch
from arcp.client.pending import Watch
from arcp.wire.profiles import RuntimeProfile


def last_seq_after(last_seq: int, seq: int, watch: Watch | None) -> int:
    """Python numbers each subscription anew, so only the frames of submitted jobs count."""
    if isinstance(watch, ForeignWatch) and not watch.subscribed:
        return max(last_seq, seq)
    return last_seq


def is_repeat(seq: int, watch: Watch | None) -> bool:
    """Ruby's events keep their numbers in a resume, a history and a second subscription."""
    if not isinstance(watch, ForeignWatch):
        return False
    if seq <= watch.last_number:
        return True
    watch.last_number = seq
    return False


def seq_to_acknowledge(last_seq: int, profile: RuntimeProfile) -> int:
    """Python and Go delete acknowledged frames from the history that subscribers get."""
    return last_seq - profile.ack_lag
