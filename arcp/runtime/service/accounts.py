"""Reports of what principals have spent."""

from arcp.runtime.core.basics import Basics


class Accounts:
    def __init__(self, basics: Basics) -> None:
        self._basics = basics
