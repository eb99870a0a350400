"""The dialect's capabilities as v1.1's features, for a peer that is not ours."""

from collections.abc import Mapping
from typing import Any

from arcp.wire import features
from arcp.wire.codec import OWN_JOBS_LISTED, WHOLE_ARTIFACTS

_FEATURES = {
    "artifacts": features.ARTIFACTS,
    "model_use": features.MODEL_USE,
    "provisioned_credentials": features.CREDENTIALS,
    # The Rust client drops chunks even if it says `streaming`, and would take the result for null.
    "binary_streams": features.RESULT_CHUNK,
}
_ALWAYS = ("streaming", "durable_jobs", "subscriptions")
# What the Rust SDK took over from v1.1 without a capability for it.
_SINCE_1_1 = (
    features.LIST_JOBS,
    features.SUBSCRIBE,
    features.BUDGET,
    features.LEASE_EXPIRES_AT,
    features.AGENT_VERSIONS,
    features.CONTROL,
)

OURS = dict.fromkeys((*_ALWAYS, *_FEATURES), True)


def of_client(offered: Mapping[str, Any]) -> list[str]:
    # No heartbeat: the Rust client answers no ping.
    return [*_named(offered), *_SINCE_1_1, features.PROGRESS]


def of_runtime(agreed: Mapping[str, Any], *, original: bool) -> list[str]:
    always = (features.HEARTBEAT, features.PROGRESS, features.RESULT_CHUNK, WHOLE_ARTIFACTS)
    rust = () if original else (*_SINCE_1_1, features.ACK, OWN_JOBS_LISTED)
    return [*_named(agreed), *always, *rust]


def agreed(offered: Mapping[str, Any], negotiated: list[str]) -> dict[str, Any]:
    ours = {*_ALWAYS, "anonymous", *(name for name in _FEATURES if _FEATURES[name] in negotiated)}
    return {name: True for name in sorted(ours) if offered.get(name) is True}


def _named(capabilities: Mapping[str, Any]) -> list[str]:
    return [feature for name, feature in _FEATURES.items() if capabilities.get(name) is True]
