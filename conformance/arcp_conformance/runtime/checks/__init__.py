"""Every check of a runtime. A check's docstring is its title in the report."""

import importlib

from arcp_conformance.runtime.target import check

# Importing a module adds its checks, and this order is the report's.
for _topic in (
    "envelopes",
    "sessions",
    "resume",
    "jobs",
    "endings",
    "events",
    "observers",
    "isolation",
    "leases",
    "budgets",
    "delegation",
    "credentials",
    "rfc1",
):
    importlib.import_module(f"{__name__}.{_topic}")

RUNTIME_CHECKS = check.checks
