import pytest

from tests.dialects.relay import relayed


@pytest.fixture(params=[False, True], ids=["extended", "plain"])
def plain(request):
    """Whether each of our sides is made to take the other for the Rust SDK."""
    return request.param


@pytest.fixture
def connect(stack, plain):
    """`await connect(served)`: our client in the older dialect, through the checking relay."""

    async def open(served, **options):
        relay = await stack.enter_async_context(relayed(served.url, plain=plain))
        session = await served.connect(relay.url, dialect="rfc1", **options)
        session.relay = relay
        return session

    return open
