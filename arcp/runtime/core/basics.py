"""The few things that nearly every part of a node needs."""

from dataclasses import dataclass

from arcp.clock import Clock
from arcp.runtime.core.commons import Commons
from arcp.runtime.core.holdings import Holdings
from arcp.runtime.core.journal import Journal
from arcp.runtime.core.settings import Settings
from arcp.runtime.core.spending import Spending
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.core.timestamps import Timestamps
from arcp.store.store import Store


@dataclass(frozen=True, slots=True, kw_only=True)
class Basics:
    """It holds nothing from a higher layer. A part names all else in its own constructor."""

    node_id: str
    settings: Settings
    clock: Clock
    timestamps: Timestamps
    store: Store
    journal: Journal
    tasks: Tasks
    holdings: Holdings
    commons: Commons
    spending: Spending
