import pytest

from tests.client.script import Script
from tests.client.voices import VOICES


@pytest.fixture(params=["v1", "rfc1"])
def dialect(request):
    return request.param


@pytest.fixture(params=list(VOICES))
def voice(request):
    return VOICES[request.param]()


@pytest.fixture
async def script(voice):
    async with Script(voice) as running:
        yield running
