"""Every check of a client. A check's docstring is its title in the report."""

import importlib

from arcp_conformance.client.target import check

# Importing a module adds its checks, and this order is the report's.
for _topic in ("sessions", "jobs", "waits", "resume", "rfc1"):
    importlib.import_module(f"{__name__}.{_topic}")

CLIENT_CHECKS = check.checks
