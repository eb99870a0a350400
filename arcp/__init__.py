"""Call and host long-running agents over the Agent Runtime Control Protocol."""

from importlib import import_module
from typing import TYPE_CHECKING

from arcp.errors import (
    AgentNotAvailable,
    AgentVersionNotAvailable,
    ARCPError,
    ArtifactNotFound,
    BudgetExhausted,
    Cancelled,
    DuplicateKey,
    HeartbeatLost,
    InternalError,
    InvalidRequest,
    JobExpired,
    JobNotFound,
    LeaseExpired,
    LeaseSubsetViolation,
    PermissionDenied,
    RequestTimeout,
    ResumeWindowExpired,
    Timeout,
    Unauthenticated,
    Unavailable,
)
from arcp.version import __version__

# Everything else loads on first use, so that a client never pays for the runtime.
_HOMES = {
    "connect": "arcp.client.connect",
    "spawn": "arcp.client.connect",
    "Session": "arcp.client.session",
    "Job": "arcp.client.job",
    "AgentInfo": "arcp.values",
    "ArtifactRef": "arcp.values",
    "Credential": "arcp.values",
    "JobInfo": "arcp.values",
    "NodeInfo": "arcp.values",
    "QuotaInfo": "arcp.values",
    "ScheduleInfo": "arcp.values",
    "Usage": "arcp.values",
    "Runtime": "arcp.runtime.app",
    "Context": "arcp.runtime.agents.context",
    "Completed": "arcp.runtime.agents.programs.completion",
    "CredentialRequest": "arcp.runtime.core.provisioning",
    "JobLogFilter": "arcp.runtime.core.logfilter",
    "Limits": "arcp.runtime.rules.limits",
    "Policy": "arcp.runtime.rules.policy",
    "Price": "arcp.runtime.models.routes",
    "Principal": "arcp.runtime.rules.identity",
    "Retry": "arcp.runtime.rules.retry",
    "Sandbox": "arcp.runtime.agents.programs.sandbox.options",
}
_MODULES = ("events", "sync", "testing")

if TYPE_CHECKING:
    from arcp import events
    from arcp import sync as sync
    from arcp import testing as testing
    from arcp.client.connect import connect, spawn
    from arcp.client.job import Job
    from arcp.client.session import Session
    from arcp.runtime.agents.context import Context
    from arcp.runtime.agents.programs.completion import Completed
    from arcp.runtime.agents.programs.sandbox.options import Sandbox
    from arcp.runtime.app import Runtime
    from arcp.runtime.core.logfilter import JobLogFilter
    from arcp.runtime.core.provisioning import CredentialRequest
    from arcp.runtime.models.routes import Price
    from arcp.runtime.rules.identity import Principal
    from arcp.runtime.rules.limits import Limits
    from arcp.runtime.rules.policy import Policy
    from arcp.runtime.rules.retry import Retry
    from arcp.values import (
        AgentInfo,
        ArtifactRef,
        Credential,
        JobInfo,
        NodeInfo,
        QuotaInfo,
        ScheduleInfo,
        Usage,
    )
else:

    def __getattr__(name):
        if name in _MODULES:
            return import_module(f"arcp.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'arcp' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value

    def __dir__():
        return [*__all__, *_MODULES]


__all__ = [
    "ARCPError",
    "AgentInfo",
    "AgentNotAvailable",
    "AgentVersionNotAvailable",
    "ArtifactNotFound",
    "ArtifactRef",
    "BudgetExhausted",
    "Cancelled",
    "Completed",
    "Context",
    "Credential",
    "CredentialRequest",
    "DuplicateKey",
    "HeartbeatLost",
    "InternalError",
    "InvalidRequest",
    "Job",
    "JobExpired",
    "JobInfo",
    "JobLogFilter",
    "JobNotFound",
    "LeaseExpired",
    "LeaseSubsetViolation",
    "Limits",
    "NodeInfo",
    "PermissionDenied",
    "Policy",
    "Price",
    "Principal",
    "QuotaInfo",
    "RequestTimeout",
    "ResumeWindowExpired",
    "Retry",
    "Runtime",
    "Sandbox",
    "ScheduleInfo",
    "Session",
    "Timeout",
    "Unauthenticated",
    "Unavailable",
    "Usage",
    "__version__",
    "connect",
    "events",
    "spawn",
]
