"""The environment that sends a program's requests to the proxy."""

from arcp.lease import Lease
from arcp.runtime.agents.proxy.addresses import names_loopback


def for_proxy(lease: Lease, port: int) -> dict[str, str]:
    """Loopback is the sandbox's own, for servers that it starts, unless the lease names it."""
    proxy = f"http://127.0.0.1:{port}"
    direct = "" if names_loopback(lease) else "localhost,127.0.0.1,::1"
    lower = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct}
    upper = {name.upper(): value for name, value in lower.items()}
    return lower | upper | {"NODE_USE_ENV_PROXY": "1"}
