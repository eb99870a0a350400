"""What a program has registered with its runtime."""

from dataclasses import dataclass

from arcp.runtime.agents.registry import Registry
from arcp.runtime.agents.tools import Toolbox
from arcp.runtime.core.hooks import Hooks
from arcp.runtime.models.routes import Routes
from arcp.runtime.rules.schedules import Schedules


@dataclass(frozen=True, slots=True)
class Registered:
    agents: Registry
    tools: Toolbox
    routes: Routes
    schedules: Schedules
    hooks: Hooks
