"""A job's events when the disk under them fails."""

import errno
import io
import tempfile

import pytest
from msgspec import Raw

import arcp
from arcp.client.pending import Feed
from arcp.wire.messages import JobEvent


class Disk(io.BytesIO):
    failing = False

    def seek(self, *where):
        if self.failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().seek(*where)


@pytest.fixture
def disk(monkeypatch):
    disk = Disk()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: disk)
    return disk


def filled(*kinds, feed=None):
    feed = feed or Feed(submitted=True, keeps_events=True, position=0)
    for kind in kinds:
        feed.add(JobEvent(kind, None, Raw(b"0" * 2**21)))
    return feed


def test_no_event_follows_one_that_the_disk_could_not_take(disk):
    feed = filled("first")
    disk.failing = True
    filled("lost", feed=feed)
    disk.failing = False
    filled("later", feed=feed)
    assert isinstance(feed.outcome, arcp.InternalError)
    assert [event.kind for event in feed.read(0) + feed.read(1)] == ["first"]


def test_events_that_cannot_be_read_back_raise_our_own_error(disk):
    feed = filled("first", "second")
    disk.failing = True
    with pytest.raises(arcp.InternalError, match="No space left"):
        feed.read(0)
