"""What a node lends to the agents that it runs."""

from collections.abc import Callable
from dataclasses import dataclass

from arcp.runtime.agents.tools import Toolbox
from arcp.runtime.core.artifacts import Artifacts
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.models.service import ModelService
from arcp.runtime.rules.offers import Catalogue
from arcp.store.rows import JobRow
from arcp.transport.link import Link


@dataclass(frozen=True, slots=True, kw_only=True)
class Facilities:
    """All that a `Context` may use, beside its own attempt."""

    basics: Basics
    artifacts: Artifacts
    tools: Toolbox
    models: ModelService
    vault: Vault
    slots: Slots
    catalogue: Catalogue
    dial_as_parent: Callable[[JobRow], Link]  # Jobs submitted on that link are the row's children.
