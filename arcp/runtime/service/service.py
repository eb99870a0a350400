"""All that a caller can ask of a node."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from arcp.runtime.service.accounts import Accounts
from arcp.runtime.service.browsing import Browsing
from arcp.runtime.service.control import Control
from arcp.runtime.service.deleting import Deleting
from arcp.runtime.service.descriptions import Descriptions
from arcp.runtime.service.directory import Directory
from arcp.runtime.service.following import Following
from arcp.runtime.service.job_inputs import JobInputs
from arcp.runtime.service.submitting import Submitting
from arcp.runtime.service.summaries import Summaries
from arcp.runtime.service.ticker import Ticker
from arcp.runtime.service.transfers import Transfers
from arcp.wire.messages import NodeSummary


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    """Each part takes a `Caller` and checks it, so every way in has the same rules."""

    submitting: Submitting
    directory: Directory
    summaries: Summaries
    browsing: Browsing
    descriptions: Descriptions
    following: Following
    control: Control
    transfers: Transfers
    inputs: JobInputs
    deleting: Deleting
    accounts: Accounts
    ticker: Ticker
    describe_nodes: Callable[[], Awaitable[list[NodeSummary]]]
