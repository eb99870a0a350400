"""No error, log line or repr holds a secret."""

import pytest

from arcp.secrecy import masked


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("wss://host:1/arcp", "wss://host:1/arcp"),
        ("https://me:hunter2@host/keys", "https://***@host/keys"),
        ("me:hunter2@host:1", "***@host:1"),
        ("postgresql://me:a/b@c#hunter2@host/db", "postgresql://***@host/db"),
        ("ws://[::1/arcp?token=hunter2", "ws://[::1/arcp?***"),
        ("postgresql://host/db?user=a@b&password=hunter2", "postgresql://***"),
        ("host=db password=hunter2", "host=***"),
        ("password=a@hunter2", "***"),
    ],
)
def test_a_url_is_shown_without_what_may_be_secret(url, shown):
    assert masked(url) == shown
