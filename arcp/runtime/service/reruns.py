"""Making a new submit of an earlier job's request."""

from arcp.runtime.agents.registry import Registry
from arcp.runtime.core.basics import Basics
from arcp.runtime.service.directory import Directory


class Reruns:
    def __init__(self, basics: Basics, *, directory: Directory, registry: Registry) -> None:
        self._directory = directory
