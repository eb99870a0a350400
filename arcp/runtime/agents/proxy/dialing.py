"""From a destination that the lease allows to a connection with an address that was checked."""

import asyncio
import socket
from contextlib import ExitStack
from ipaddress import ip_address

from arcp.errors import PermissionDenied
from arcp.runtime.agents.proxy.addresses import Address, Destination, may_dial
from arcp.runtime.agents.proxy.links import Link
from arcp.runtime.agents.proxy.refusals import TooSlow, Unreachable
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules.targets import NETWORK

RESOLVING, CONNECTING = 30.0, 10.0
_MOST_ADDRESSES = 16


async def allowed_addresses(job: Job, destination: Destination) -> list[Address]:
    given = destination.address
    found = await _resolve(job, destination) if given is None else [given]
    patterns = (job.row.spec.lease or {}).get(NETWORK, [])
    if allowed := [address for address in found if may_dial(patterns, destination, address)]:
        return allowed
    needed = f"{destination.at(found[0]).origin}/**"
    problem = (
        f"{destination.host} is at {found[0]}, which is not a public address; the lease needs "
        f"both the name and a pattern that names the address, such as {needed}"
        if given is None
        else f"{given} is not a public address; the lease needs a pattern that names it, "
        f"such as {needed}"
    )
    target = destination.origin + destination.path
    raise PermissionDenied(problem, details={"namespace": NETWORK, "target": target})


async def _resolve(job: Job, destination: Destination) -> list[Address]:
    host, port = destination.host, destination.port
    try:
        async with asyncio.timeout(RESOLVING):
            entries = await job.in_thread(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        found = dict.fromkeys(ip_address(entry[4][0]) for entry in entries)
    except TimeoutError:
        raise TooSlow(f"cannot resolve {host}: the name service did not answer") from None
    except (OSError, ValueError, RuntimeError) as error:  # The last is for want of a thread.
        raise Unreachable(f"cannot resolve {host}: {_why(error)}") from None
    if not found:
        raise Unreachable(f"cannot resolve {host}: it has no address")
    return list(found)[:_MOST_ADDRESSES]


async def dial(name: str, addresses: list[Address], port: int, all_open: set[Link]) -> Link:
    for address in addresses:
        family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        try:
            with ExitStack() as on_failure:
                link = Link(socket.socket(family), all_open)
                on_failure.callback(link.close)
                async with asyncio.timeout(CONNECTING):
                    await link.connect(str(address), port)
                on_failure.pop_all()
                return link
        except TimeoutError:
            failure: Unreachable = TooSlow(f"cannot connect to {name}: it did not answer")
        except OSError as error:
            failure = Unreachable(f"cannot connect to {name}: {_why(error)}")
    raise failure


def _why(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
