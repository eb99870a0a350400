"""Skipping what was seen of a replayed history."""

from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from arcp.client.compat.watch import ForeignWatch
from arcp.client.pending import Feed
from arcp.wire.messages import JobEvent


def delivered(times, *replays):
    """Each replay is the range of the log that one subscription brought."""
    feed = Feed(submitted=True, keeps_events=True, position=0)
    watch = ForeignWatch("job", feed)
    for replay in replays:
        assert watch.rewind()
        for index in replay:
            time = times[index] and datetime.fromtimestamp(times[index], UTC)
            watch.take(JobEvent("log", time, Raw(b"%d" % index)))
    return [int(bytes(event.body)) for event in feed.read(0)]


@given(st.lists(st.none() | st.integers(1, 4), max_size=10), st.lists(st.integers(0, 10)))
def test_a_whole_history_gives_each_event_once_whatever_its_times(times, cuts):
    replays = [range(min(cut, len(times))) for cut in (*cuts, 10)]
    assert delivered(times, *replays) == list(range(len(times)))


@given(st.integers(0, 10), st.integers(0, 10))
def test_a_history_without_its_start_loses_nothing_that_it_has(seen, trimmed):
    replays = range(seen), range(trimmed, 10)
    assert delivered(range(1, 11), *replays) == sorted({*replays[0], *replays[1]})
