"""A client's token that would cross a network unencrypted (v1.0 §14)."""

import logging
import os
from functools import lru_cache

from websockets.uri import WebSocketURI

from arcp.errors import InvalidRequest
from arcp.hosts import is_loopback
from arcp.transport.proxies import Proxy, authority

logger = logging.getLogger("arcp.client")

_OFF = ("", "0", "false", "f", "no", "n", "off")  # Any other word errs on the safe side.


def check(uri: WebSocketURI, proxy: Proxy | None, *, refuse: bool | None) -> None:
    if (place := _unencrypted_stop(uri, proxy)) is None:
        return
    if refuse is None:
        refuse = os.environ.get("ARCP_SECRETS_NEED_TLS", "").strip().lower() not in _OFF
    if refuse:
        raise InvalidRequest(
            f"the token would go to {place} unencrypted, and secrets_need_tls is set; use wss://"
        )
    _warn_once(place)


def _unencrypted_stop(uri: WebSocketURI, proxy: Proxy | None) -> str | None:
    """The place beyond loopback that frames for `uri` would reach without TLS, if there is one."""
    if uri.secure:
        return None
    if not is_loopback(uri.host):
        return authority(uri.host, uri.port)
    if proxy is not None and proxy.scheme != "https" and not is_loopback(proxy.host):
        return str(proxy)
    return None


@lru_cache(maxsize=1024)
def _warn_once(place: str) -> None:
    # It is no `warnings.warn`, which some programs turn into an error.
    logger.warning("the ARCP token goes to %s unencrypted; use wss://", place)
