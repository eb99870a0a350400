"""The conformance suite's app. Behind a proxy, files and the network need a policy's grant."""

import arcp
from tests.conformance.app import make_runtime

_NAMESPACES = ("fs.read", "fs.write", "net.fetch", "tool.call", "agent.delegate", "model.use")

runtime = make_runtime(policy=arcp.Policy(lease={name: ["**"] for name in _NAMESPACES}))
