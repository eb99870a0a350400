"""Names in a policy that pasting has damaged, and that would match nobody."""

import pytest

import arcp

PASTED = [("bob\u200b", "unprintable"), (" bob", "a space at an end"), ("", "is empty")]


@pytest.mark.parametrize("field", ["inspect", "answer", "cancel"])
@pytest.mark.parametrize(("name", "flaw"), PASTED)
def test_it_is_refused(field, name, flaw):
    for given in name, ["ann", name]:
        with pytest.raises(arcp.InvalidRequest, match=f"policy's {field} .*{flaw}") as refusal:
            arcp.Policy(**{field: given})
        assert repr(name) in refusal.value.message


@pytest.mark.parametrize(("name", "flaw"), [*PASTED, ("bob, cy", "counts as one name")])
def test_in_watch_it_is_only_warned_of_and_once(name, flaw, caplog):
    for _ in range(2):
        arcp.Policy(watch=[name, "Zoë Smith", "CN=a,O=b"])
    (warning,) = caplog.messages
    assert repr(name) in warning and flaw in warning
