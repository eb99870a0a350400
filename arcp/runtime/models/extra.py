"""Loading the gateway, which needs the `models` extra."""

from arcp.errors import InvalidRequest


def load() -> None:
    """This is done when a route is added, since in a job it would hold up the whole node."""
    try:
        from arcp.runtime.models import gateway, prices  # noqa: F401
    except ModuleNotFoundError as error:
        raise InvalidRequest(
            f"a route for models needs {error.name}: install arcp with its `models` extra"
        ) from None
    prices.prepare()
