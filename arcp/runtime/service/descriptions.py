"""What a caller needs to know of one agent in order to submit to it."""

import msgspec

from arcp.runtime.rules import access
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.offers import Catalogue
from arcp.wire import teams


class Descriptions:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def of_agent(self, caller: Caller, agent: str) -> teams.AgentDescription:
        """It refuses as a submit would."""
        offer = self._catalogue.resolve(agent)
        access.require_run(caller, offer)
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
