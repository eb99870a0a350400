"""Every target by name, with the inputs that the fuzzer starts from."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.fuzz import conversations, links, words

# The fuzzer splices these in, since it cannot see into the decoder's C code.
ODD_VALUES = [
    *(b"null", b"true", b"[]", b"{}", b"[null]", b'{"a":null}', b'[""]', b'""', b'"*"'),
    *(b"0", b"-1", b"0.5", b"1e-300", b"1e308", b"1e999", b"9" * 19, b"-" + b"9" * 19, b"9" * 400),
    *(b'"\\u0000"', b'"\\ud800"', b'"\xff"', b'"%s"', b'"\\""', b'"NaN"', b'"USD:1e9"'),
    *(b'"0001-01-01T00:00:00+23:59"', b'"9999-12-31T23:59:59.999999Z"', b'"job_\\u0000"'),
]

_UPGRADE = (
    b"GET /arcp HTTP/1.1\r\nHost: 127.0.0.1:PORT\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Origin: http://127.0.0.1:PORT\r\nX-Forwarded-For: ::1\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)
_NO_MASK = bytes(4)
_HEADS = [
    *(
        b"GET %b HTTP/1.1\r\nHost: localhost:PORT\r\nAuthorization: Bearer secret\r\n\r\n" % path
        for path in (b"/", b"/healthz", b"/readyz", b"/metrics?a=b", b"/console/")
    ),
    _UPGRADE + b"\x81\x82" + _NO_MASK + b"{}",
    _UPGRADE + b"\x01\x81" + _NO_MASK + b"{\x89\x80" + _NO_MASK + b"\x80\x81" + _NO_MASK + b"}",
    _UPGRADE + b"\x81\xfe\x00\x80" + _NO_MASK + b" " * 128 + b"\x88\x82" + _NO_MASK + b"\x03\xe8",
]


async def _recorded_frames(dialect, bench):
    frames = []

    def record(frame):
        frames.append(frame)
        return frame

    for conversation in conversations.CONVERSATIONS:
        await conversations.hold(bench.runtime, dialect, conversation, record, patience=10)
    return frames


def _spoilings():
    return [
        bytes([which, frame, which + 3 * frame]) + ODD_VALUES[(which * frame) % len(ODD_VALUES)]
        for which in range(len(conversations.CONVERSATIONS))
        for frame in range(8)
    ]


class Target(NamedTuple):
    check: Callable  # A coroutine function also takes a `links.Bench`.
    seeds: list[bytes] | Callable

    async def starting_inputs(self, bench):
        return await self.seeds(bench) if callable(self.seeds) else self.seeds


TARGETS = {
    **{
        f"{dialect}-frames": Target(
            partial(links.check_frame, dialect), partial(_recorded_frames, dialect)
        )
        for dialect in ("v1", "rfc1")
    },
    **{
        f"{dialect}-sessions": Target(partial(links.check_session, dialect), _spoilings())
        for dialect in ("v1", "rfc1")
    },
    "stdio": Target(links.check_stdio, [b"\x03{}\r\n\n \n{}", b"\x20{}\n" + b"x" * 64 + b"\n"]),
    "http": Target(links.check_http, _HEADS),
    "globs": Target(words.check_globs, [b"/a/**\n/**/b*c\n/a/x/bc", b"*a*/**/b\nca/*/b\nca/d/b"]),
    "targets": Target(
        words.check_targets,
        [
            b"https://*.example.com:443/a/**\nHTTPS://u:p@a.Example.com.:443/a/%2e/../b?q#f",
            "http://bücher.example/*\nhttp://bücher.example/%7e".encode(),
            b"**\nhttp://[::1]:8080/",
            b"/nowhere/*/a\n/nowhere/./a/../b",
        ],
    ),
    "budgets": Target(words.check_budgets, [b"USD:5.00\nusd:1\ntokens:7", b"1e-9", b"3/10min"]),
    "cursors": Target(words.check_cursors, [b"1767225600.25:job_" + b"0" * 26]),
}
