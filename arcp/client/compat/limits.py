"""Other runtimes' limits on a submit, which their own errors do not name."""

from arcp.errors import ARCPError, InvalidRequest
from arcp.wire import messages as m
from arcp.wire.profiles import RuntimeProfile


def check(submit: m.Submit, profile: RuntimeProfile) -> None:
    """Beyond these limits, Python answers with an error that asks for a retry."""
    if (submit.max_runtime_sec or 0) > profile.longest_runtime:
        raise InvalidRequest(f"this runtime's max_runtime is at most {profile.longest_runtime} s")
    key = submit.idempotency_key
    if key is not None and not 0 < len(str(key)) <= profile.longest_key:
        raise InvalidRequest(
            f"this runtime's idempotency_key has 1 to {profile.longest_key} characters"
        )


def explain(error: ARCPError, refused: m.Message, profile: RuntimeProfile) -> ARCPError:
    """To a malformed agent name, Python asks for a retry and TypeScript cites its schema."""
    names = profile.agent_names
    if isinstance(refused, m.Submit) and names and not names.fullmatch(str(refused.agent)):
        return InvalidRequest(
            f"this runtime takes only agent names like {names.pattern}, not {refused.agent!r}"
        )
    return error
