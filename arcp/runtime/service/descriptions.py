"""What a caller needs to know of the agents in order to submit to them."""

import msgspec

from arcp.runtime.rules import access
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.offers import Catalogue, Offer
from arcp.values import AgentInfo
from arcp.wire import teams


class Descriptions:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def listed(self, caller: Caller) -> list[AgentInfo]:
        return self._catalogue.describe(caller.permissions.may_run, schemas=True)

    def offer(self, caller: Caller, agent: str) -> Offer:
        """It refuses as a submit would."""
        offer = self._catalogue.resolve(agent)
        access.require_run(caller, offer)
        return offer

    def of_agent(self, caller: Caller, agent: str) -> teams.AgentDescription:
        offer = self.offer(caller, agent)
        description = teams.AgentDescription(
            name=offer.name,
            version=offer.version,
            description=offer.description,
            input_schema=offer.input_schema,
            needs=offer.needs,
            durable=offer.durable,
            input_name=offer.input_name,
            input_optional=offer.input_optional,
        )
        if offer.input_default is not None:
            description.input_default = msgspec.Raw(offer.input_default)
        return description
