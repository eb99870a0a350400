"""A blocking httpx client that sends through a job's leased one."""

from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from typing import Self, cast

import httpx

from arcp.blocking.portal import Portal, from_caller
from arcp.errors import Cancelled


def client(portal: Portal, leased: httpx.AsyncClient) -> httpx.Client:
    return _Client(
        transport=_Transport(portal, leased),
        follow_redirects=leased.follow_redirects,
        timeout=leased.timeout,
    )


class _Client(httpx.Client):
    """It lasts as long as its job, whoever enters or closes it, as an SDK that is given it does."""

    def close(self) -> None:
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, exc_type: object = None, exc_value: object = None, traceback: object = None
    ) -> None:
        return None


class _Transport(httpx.BaseTransport):
    def __init__(self, portal: Portal, leased: httpx.AsyncClient) -> None:
        self._portal = portal
        self._leased = leased

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        body = request.stream
        twin = httpx.Request(
            request.method,
            request.url,
            headers=request.headers,
            stream=body if isinstance(body, httpx.ByteStream) else _Upload(body),
            extensions=request.extensions,
        )
        response = self._portal.call(self._leased.send, twin, stream=True, follow_redirects=False)
        return httpx.Response(
            response.status_code,
            headers=response.headers,
            stream=_Download(self._portal, response),
            extensions=response.extensions,
        )


class _Upload(httpx.AsyncByteStream):
    def __init__(self, body: object) -> None:
        self._body = cast(Iterable[bytes], body)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return from_caller(self._body)


class _Download(httpx.SyncByteStream):
    def __init__(self, portal: Portal, response: httpx.Response) -> None:
        self._portal = portal
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        blocks = self._response.aiter_raw()
        while (block := self._portal.call(lambda: anext(blocks, None))) is not None:
            yield block

    def close(self) -> None:
        with suppress(Cancelled):  # The job's end has closed it.
            self._portal.call(self._response.aclose)
