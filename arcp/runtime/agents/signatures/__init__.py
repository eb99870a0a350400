"""The one place that reads users' callables: their names, annotations and defaults."""

from arcp.runtime.agents.signatures.annotations import require_readable, return_type
from arcp.runtime.agents.signatures.callables import (
    Form,
    bound_arguments,
    description_of,
    form_of,
    name_of,
    require_callable,
)
from arcp.runtime.agents.signatures.of_agents import Signature, read
from arcp.runtime.agents.signatures.of_guards import GuardSignature
from arcp.runtime.agents.signatures.of_tools import ToolSignature
from arcp.runtime.agents.signatures.parameters import Parameter, parameters_of

__all__ = [
    "Form",
    "GuardSignature",
    "Parameter",
    "Signature",
    "ToolSignature",
    "bound_arguments",
    "description_of",
    "form_of",
    "name_of",
    "parameters_of",
    "read",
    "require_callable",
    "require_readable",
    "return_type",
]
