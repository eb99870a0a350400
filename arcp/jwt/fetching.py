"""Downloading an issuer's key set.

PyJWT's own client follows any redirect in old versions and none in new ones, and sends a request
for loopback to the environment's proxy. Either way keys could arrive over an open network.
"""

import base64
import json
import time
from http.client import HTTPException, HTTPResponse
from ssl import SSLContext
from typing import Any
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit

from arcp.hosts import is_loopback
from arcp.runtime.rules.targets import is_private_channel
from arcp.secrecy import in_request, in_url, masked
from arcp.version import __version__

TIMEOUT = 5.0

_LARGEST = 4 * 1024**2
_HEADERS = {
    "Accept": "application/jwk-set+json, application/json, */*;q=0.1",
    "User-Agent": f"arcp/{__version__}",  # Firewalls before some issuers refuse urllib's own.
}


class FetchFailed(Exception):
    """Its message holds nothing of the URL's user info or query."""


class _SafeRedirects(request.HTTPRedirectHandler):
    def redirect_request(
        self, req: request.Request, fp: Any, code: int, msg: str, headers: Any, newurl: str
    ) -> request.Request | None:
        downgrades = req.type == "https" and urlsplit(newurl).scheme != "https"
        if downgrades or not is_private_channel(newurl):
            fp.close()
            raise FetchFailed(f"it redirects to {masked(newurl)}, which is not https")
        return super().redirect_request(req, fp, code, msg, headers, newurl)


def secrets(url: str) -> set[str]:
    return in_url(url) if is_loopback(urlsplit(url).hostname) else in_request(url)


def entries(url: str, ssl: SSLContext | None) -> list[Any]:
    """The `keys` of the set at `url`. It blocks."""
    try:
        document = json.loads(_download(url, ssl))
    except (ValueError, RecursionError):
        raise FetchFailed("the reply is not JSON; is jwks_url the address of a web page?") from None
    match document:
        case {"keys": list(found)}:
            return found
        case {"jwks_uri": str(right)}:
            raise FetchFailed(f"that is a discovery document; set jwks_url to {masked(right)}")
    raise FetchFailed('the reply has no list of "keys"; use the issuer\'s jwks_uri')


def _download(url: str, ssl: SSLContext | None) -> bytes:
    parts = urlsplit(url)
    user_info, _, place = parts.netloc.rpartition("@")
    asking = request.Request(parts._replace(netloc=place).geturl(), headers=_HEADERS)
    if user_info:
        login = base64.b64encode(unquote(user_info).encode()).decode()
        asking.add_unredirected_header("Authorization", f"Basic {login}")
    proxy = None if is_loopback(parts.hostname) else request.getproxies().get("https")
    opener = request.build_opener(
        request.ProxyHandler({"https": proxy} if proxy else {}),
        request.HTTPSHandler(context=ssl),
        _SafeRedirects(),
    )
    try:
        with opener.open(asking, timeout=TIMEOUT) as response:
            return _body(response)
    except HTTPError as error:
        error.close()
        raise FetchFailed(f"the reply is HTTP {error.code}") from None
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        # The texts of other errors quote the URL, or the proxy's.
        said = cause if isinstance(cause, OSError) else type(error).__name__
        hint = f" (the proxy is {masked(proxy)})" if proxy else ""
        raise FetchFailed(f"{said}{hint}") from None


def _body(response: HTTPResponse) -> bytes:
    """A reply that never ends would keep every later fetch from starting."""
    body, deadline = bytearray(), time.monotonic() + TIMEOUT
    while piece := response.read1(65536):
        body += piece
        if len(body) > _LARGEST or time.monotonic() > deadline:
            raise FetchFailed("the reply is too large or too slow for a key set")
    return bytes(body)
