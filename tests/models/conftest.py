import pytest

from tests.support.upstream import MockUpstream


@pytest.fixture
def upstream():
    with MockUpstream() as upstream:
        yield upstream
