"""An agent's card."""

from a2a import types
from a2a.utils.constants import PROTOCOL_VERSION_0_3, PROTOCOL_VERSION_1_0, TransportProtocol

from arcp.runtime.doors.a2a import inputs, outputs
from arcp.runtime.doors.a2a.call import Call

SCHEMAS = "urn:arcp:a2a:schemas"  # A card has no other place for them than an extension.

_INTERFACES = (
    (TransportProtocol.JSONRPC, PROTOCOL_VERSION_1_0),
    (TransportProtocol.HTTP_JSON, PROTOCOL_VERSION_1_0),
    (TransportProtocol.JSONRPC, PROTOCOL_VERSION_0_3),
)


def card_of(call: Call) -> types.AgentCard:
    """It refuses as a submit would."""
    offer = call.service.descriptions.offer(call.caller, call.agent)
    description = offer.description or f"The agent {offer.name}."
    modes = [outputs.PLAIN, outputs.JSON]
    if not inputs.kinds_of(offer.input_schema) & {"string", "any", "null"}:
        modes.reverse()
    card = types.AgentCard(
        name=offer.name,
        description=description,
        version=offer.version,
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=[*modes, "*/*"] if inputs.takes_files(offer.input_schema) else modes,
        default_output_modes=[outputs.PLAIN, outputs.JSON, "*/*"],
    )
    card.skills.add(id=offer.name, name=offer.name, description=description, tags=[offer.name])
    for binding, version in _INTERFACES:
        card.supported_interfaces.add(
            url=call.url, protocol_binding=binding.value, protocol_version=version
        )
    schemas = {"inputSchema": offer.input_schema, "outputSchema": offer.output_schema}
    if schemas := {name: schema for name, schema in schemas.items() if schema}:
        about = "The JSON Schemas of the agent's input and of its result."
        params = card.capabilities.extensions.add(uri=SCHEMAS, description=about).params
        for name, schema in schemas.items():
            if (part := outputs.part_for(schema)).HasField("data"):
                params.fields[name].CopyFrom(part.data)
            else:
                params[name] = part.text
    if call.visit.needs_token:
        card.security_schemes["bearer"].http_auth_security_scheme.scheme = "bearer"
        card.security_requirements.add().schemes["bearer"].SetInParent()
    return card
