"""Thousands of v1 sessions at little cost. They count what comes, and never acknowledge it."""

import asyncio
import json
import socket
from urllib.parse import urlsplit

from websockets.client import ClientProtocol
from websockets.uri import parse_uri

from arcp.ids import new_id

_FEATURES = ["ack", "subscribe", "result_chunk"]


class Member(asyncio.Protocol):
    def __init__(self, url):
        self.events = 0
        self.ends = 0
        self.last_seq = 0
        self.closed = False
        self._socket = ClientProtocol(parse_uri(url), max_size=None)
        self._unread = bytearray()
        self._upgraded = False
        self._replies = asyncio.Queue()

    @classmethod
    async def join(cls, url, token="", *, narrow=False, **hello):
        """A `narrow` socket takes little into the system's buffers, so it stalls soon."""
        address, sock = urlsplit(url), socket.socket()
        if narrow:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
        sock.setblocking(False)
        loop = asyncio.get_running_loop()
        await loop.sock_connect(sock, (address.hostname, address.port))
        _, member = await loop.create_connection(lambda: cls(url), sock=sock)
        await member.reply()
        hello |= {
            "client": {"name": "crowd", "version": "1"},
            "auth": {"scheme": "bearer", "token": token},
            "capabilities": {"encodings": ["json"], "features": _FEATURES},
        }
        member.welcome = await member.ask("session.hello", hello)
        return member

    def send(self, type, payload):
        frame = {"arcp": "1.1", "id": new_id("raw"), "type": type, "payload": payload}
        self._socket.send_text(json.dumps(frame).encode())
        self.transport.writelines(self._socket.data_to_send())

    async def reply(self):
        async with asyncio.timeout(120):
            frame = await self._replies.get()
        assert frame is not None and frame["type"] != "session.error", frame
        return frame.get("payload")

    async def ask(self, type, payload):
        self.send(type, payload)
        return await self.reply()

    def resume_point(self, seq):
        return {"resume_token": self.welcome["resume_token"], "last_event_seq": seq}

    def connection_made(self, transport):
        self.transport = transport
        self._socket.send_request(self._socket.connect())
        transport.writelines(self._socket.data_to_send())

    def connection_lost(self, error):
        self.closed = True
        self._replies.put_nowait(None)

    def data_received(self, data):
        unread, start = self._unread, 0
        unread += data
        if not self._upgraded:
            if not unread.endswith(b"\r\n\r\n"):
                return
            self._socket.receive_data(bytes(unread))
            self._upgraded, start = True, len(unread)
            self._replies.put_nowait({"type": "upgrade"})
        while len(unread) - start >= 10:
            size, body = unread[start + 1], start + 2
            if size >= 126:
                body += 2 if size == 126 else 8
                size = int.from_bytes(unread[start + 2 : body])
            if body + size > len(unread):
                break
            if unread[start] == 0x81:
                self._take(unread, body, body + size)
            start = body + size
        del unread[:start]

    def _take(self, data, start, end):
        at = data.find(b'"event_seq":', start, min(end, start + 300))
        if at < 0:
            self._replies.put_nowait(json.loads(data[start:end]))
            return
        seq = int(data[at + 12 : data.index(b",", at)])
        assert self.last_seq in (0, seq - 1), (self.last_seq, seq)
        self.last_seq = seq
        if data.find(b'"job.event"', start, at) >= 0:
            self.events += 1
        else:
            self.ends += 1


async def watchers(url, token, job_ids, count, *, narrow=False):
    """`count` sessions that each subscribe to all the jobs."""
    members, numbers = [], iter(range(count))

    async def add():
        for _ in numbers:
            members.append(member := await Member.join(url, token, narrow=narrow))
            for job_id in job_ids:
                await member.ask("job.subscribe", {"job_id": job_id})

    await asyncio.gather(*(add() for _ in range(16)))
    return members


async def dismiss(members):
    for number, member in enumerate(members, 1):
        member.transport.abort()
        if number % 100 == 0:
            await asyncio.sleep(0.02)
    await asyncio.sleep(0)
