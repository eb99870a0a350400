"""Event numbers on runtimes that do not keep one plain sequence for a session."""

from collections.abc import Callable

from arcp.client.compat.watch import ForeignWatch
from arcp.client.exchange import Exchange
from arcp.wire.messages import Frame
from arcp.wire.profiles import RuntimeProfile

# From the session's last number and a frame's, it gives the next last and whether the frame is new.
Rule = Callable[[Exchange, int, int, Frame], tuple[int, bool]]


def rule_of(profile: RuntimeProfile) -> Rule | None:
    if profile.subscriptions_restart_seq:
        return _restarting
    return _kept if profile.events_keep_numbers else None


def _restarting(exchange: Exchange, last_seq: int, seq: int, frame: Frame) -> tuple[int, bool]:
    """Python numbers each subscription anew, so only the frames of submitted jobs count."""
    watch = exchange.table.find_watch(frame.job_id or "")
    if isinstance(watch, ForeignWatch) and not watch.subscribed:
        last_seq = max(last_seq, seq)
    return last_seq, True


def _kept(exchange: Exchange, last_seq: int, seq: int, frame: Frame) -> tuple[int, bool]:
    """Ruby's events keep their numbers in a resume, a history and a second subscription."""
    if seq == last_seq + 1 and frame.session_id == exchange.codec.session_id:
        last_seq = seq
    if isinstance(watch := exchange.table.find_watch(frame.job_id or ""), ForeignWatch):
        if seq <= watch.last_number:
            return last_seq, False
        watch.last_number = seq
    return last_seq, True


def seq_to_acknowledge(last_seq: int, profile: RuntimeProfile) -> int:
    """Python and Go delete acknowledged frames from the history that subscribers get."""
    return last_seq - profile.ack_lag
