import asyncio

from arcp.transport import memory
from tests.support.waiting import until


async def test_a_memory_link_says_when_it_is_writable_again():
    ours, theirs = memory.pair()
    woken = []

    class Sender:
        def link_writable(self):
            woken.append(True)

    class Reader:
        def frames_received(self, frames):
            theirs.set_reading(len(frames[0]) < 1000)

    ours.attach(Sender())
    theirs.attach(Reader())
    ours.send([bytes(300_000)])
    ours.send([b"x"])
    await asyncio.sleep(0)
    assert not ours.writable
    ours.send([b"ping"])
    theirs.set_reading(True)
    assert await until(lambda: woken)
