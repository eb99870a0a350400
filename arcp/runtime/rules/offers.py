"""The agents that a runtime offers, by name and version (§7.5)."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from msgspec import Struct, structs

from arcp.errors import AgentNotAvailable, AgentVersionNotAvailable, InvalidRequest
from arcp.lease import Lease
from arcp.runtime.rules.rates import Rate, checked_cap
from arcp.values import AgentInfo

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,127}")
_VERSION = re.compile(r"[a-zA-Z0-9.+_-]{1,128}")


class Offer(Struct, frozen=True, omit_defaults=True, dict=True):
    """What a node tells the others of an agent. This is a stored format."""

    name: str
    version: str
    default: bool = False
    retries: int = 0
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    durable: bool = False
    concurrency: int | None = None
    rate: Rate | None = None
    needs: Lease = {}
    input_name: str | None = None
    input_optional: bool = False
    input_default: str | None = None  # This is JSON.

    @cached_property
    def id(self) -> str:
        return f"{self.name}@{self.version}"

    @cached_property
    def recorded(self) -> bool:
        """Its jobs keep a record of their calls."""
        return self.durable or self.retries > 0


def check(offer: Offer) -> None:
    """Raise unless its name, its version and its options are usable."""
    name, version, retries = offer.name, offer.version, offer.retries
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidRequest(
            f"{name!r} cannot name an agent: pass name= with lower-case letters, digits and ._-"
        )
    if not isinstance(version, str) or not _VERSION.fullmatch(version):
        raise InvalidRequest(f'the version of {name} is text like "1.2.0", not {version!r}')
    if type(retries) is not int or retries < 0:
        raise InvalidRequest(f"the retries of {name} must be 0 or more, not {retries!r}")
    if type(offer.durable) is not bool:
        raise InvalidRequest(f"durable of {name} must be True or False, not {offer.durable!r}")
    checked_cap(offer.concurrency, f"the concurrency of {name}")


class Catalogue:
    """Offers by name and version. A name's default is the one marked so, or else its first."""

    def __init__(self, offers: Iterable[Offer] = ()) -> None:
        # Each offer is here as `name@version`, and a default also under its bare name.
        self._offers: dict[str, Offer] = {}
        for offer in offers:
            self.add(offer)

    def add(self, offer: Offer) -> None:
        self._offers[offer.id] = offer
        current = self._offers.get(offer.name)
        if current is None or offer.default or current.id == offer.id:
            self._offers[offer.name] = offer

    def replace(self, offers: Iterable[Offer]) -> None:
        self._offers = Catalogue(offers)._offers

    def offers(self) -> list[Offer]:
        return [offer for key, offer in self._offers.items() if "@" in key]

    def input_schema(self, agent: str) -> dict[str, Any] | None:
        return offer.input_schema if (offer := self._offers.get(agent)) else None

    def resolve(self, agent: str) -> Offer:
        if (offer := self._offers.get(agent)) is not None:
            return offer
        name, pinned, version = agent.partition("@")
        if not _NAME.fullmatch(name) or (pinned and not _VERSION.fullmatch(version)):
            raise InvalidRequest(f"{agent[:200]!r} is not an agent's name, like survey or survey@2")
        if name not in self._offers:
            raise AgentNotAvailable(f"this runtime has no agent named {name!r}")
        versions = ", ".join(offer.version for offer in self.offers() if offer.name == name)
        raise AgentVersionNotAvailable(f"{name} has no version {version}; it has {versions}")

    def describe(self, allowed: Callable[[str, str], bool], *, schemas: bool) -> list[AgentInfo]:
        versions: dict[str, list[str]] = {}
        for offer in self.offers():
            if allowed(offer.name, offer.version):
                versions.setdefault(offer.name, []).append(offer.version)
        described = []
        for name, listed in versions.items():
            main = self._offers[name]
            default = main.version if main.version in listed else None
            if default is None:  # The caller may not run it, and so must pin another version.
                main = self._offers[f"{name}@{listed[0]}"]
            info = AgentInfo(name, listed, default)
            if schemas:
                needs = {version: self._offers[f"{name}@{version}"].needs for version in listed}
                info = structs.replace(
                    info,
                    description=main.description,
                    input_schema=main.input_schema,
                    output_schema=main.output_schema,
                    needs=main.needs,
                    needs_by_version={
                        v: lease for v, lease in needs.items() if lease != main.needs
                    },
                )
            described.append(info)
        return described
