"""Erasing a job that has ended."""

from arcp.runtime.core.basics import Basics
from arcp.runtime.core.logs import Logs
from arcp.runtime.service.directory import Directory
from arcp.runtime.upkeep.sweeper import Sweeper


class Deleting:
    def __init__(
        self, basics: Basics, *, directory: Directory, sweeper: Sweeper, logs: Logs
    ) -> None:
        self._directory = directory
