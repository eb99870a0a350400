"""A runtime on which no check of the suite is skipped.

arcp serve tests.conformance.app:runtime
arcp-conformance runtime URL --token secret --other-token other
"""

import secrets

import arcp
from arcp.testing import sample_runtime

TOKEN, OTHER_TOKEN = "secret", "other"


class Provisioner:
    """Issues a random value to each job that may use a model."""

    async def issue(self, request):
        if "model.use" not in request.lease:
            return None
        endpoint = "https://gateway.example.invalid/v1"
        return arcp.Credential(
            id=request.id, scheme="bearer", value=secrets.token_hex(), endpoint=endpoint
        )

    async def revoke(self, id):
        pass


def make_runtime(**settings):
    """Its timers are short enough for the checks that sit them out."""
    usual = {
        "tokens": {TOKEN: "alice", OTHER_TOKEN: "bob"},
        "credentials": Provisioner(),
        "secret_key": "conformance",
        "heartbeat": 2,
        "resume_window": 5,
    }
    return sample_runtime(**usual | settings)


runtime = make_runtime()
