"""What `import arcp` offers, and what it costs."""

import pickle
import subprocess
import sys

import pytest

import arcp

ERRORS = """
    ARCPError AgentNotAvailable AgentVersionNotAvailable ArtifactNotFound BudgetExhausted Cancelled
    DuplicateKey HeartbeatLost InternalError InvalidRequest JobExpired JobNotFound LeaseExpired
    LeaseSubsetViolation PermissionDenied RequestTimeout ResumeWindowExpired Timeout
    Unauthenticated Unavailable
""".split()  # noqa: SIM905
OTHERS = """
    AgentInfo ArtifactRef Completed Context Credential CredentialRequest Job JobInfo JobLogFilter
    Limits NodeInfo Policy Price Principal QuotaInfo Retry Runtime Sandbox ScheduleInfo Session
    Usage __version__ connect events spawn
""".split()  # noqa: SIM905


def test_the_public_names_are_these():
    assert sorted(arcp.__all__) == sorted(ERRORS + OTHERS)
    assert all(getattr(arcp, name) is not None for name in arcp.__all__)


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_pickles_whole(name):
    error = getattr(arcp, name)("why", retryable=True, details={"a": 1}, job_id="job_1")
    twin = pickle.loads(pickle.dumps(error))
    assert type(twin) is type(error) and vars(twin) == vars(error) and str(twin) == "why"


EXTRAS = [
    "httpx",
    "jwt",
    "mcp",
    "asyncpg",
    "cryptography",
    "pydantic",
    "prometheus_client",
    "pytest",
]


@pytest.mark.parametrize(
    ("use", "unloaded"),
    [("arcp.connect", ["arcp.runtime", "sqlite3"]), ("arcp.testing.runtime", ["click", "rich"])],
)
def test_nothing_is_loaded_before_it_is_used(use, unloaded):
    program = f"import sys, arcp; {use}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60).split()
    assert not set(loaded).intersection(unloaded + EXTRAS)
