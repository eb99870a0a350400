"""What counts as a narrowing, and what does not."""

import pytest

from tests.release.comparison import losses, narrowings


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ("def (a, b)", "def (a)", ["b is gone"]),
        ("def (a, b=1)", "def (a, c=1)", ["b is gone"]),
        ("def (a)", "def (b)", ["a is gone", "b is new and required"]),
        ("def (a, b, /)", "def (a, /)", ["b is gone"]),
        ("def (*, a=1)", "def (**options)", ["a is gone"]),
        ("def (a=1)", "def (a)", ["a is now required"]),
        ("def (*, a=...)", "def (*, a)", ["a is now required"]),
        ("def (a=None, /)", "def (a, /)", ["a is now required"]),
        ("def (a)", "def (*, a)", ["a is now keyword-only"]),
        ("def (a)", "def (a, /)", ["a is now positional-only"]),
        ("def (a, b)", "def (b, a)", ["a has moved", "b has moved"]),
        ("def (a=1)", "def (new=0, a=1)", ["a has moved"]),
        ("def (a=1)", "def (a=2)", ["a defaults to 2, not 1"]),
        ("def (*, a=None)", "def (*, a='')", ["a defaults to '', not None"]),
        ("def (a)", "def (a, b)", ["b is new and required"]),
        ("def (a)", "def (a, *, b)", ["b is new and required"]),
        ("def (*args)", "def ()", ["no longer takes *args"]),
        ("def (**options)", "def (a=1)", ["no longer takes **kwargs"]),
        ("def (*args)", "def (a=1, *args)", ["a takes a value that went to *args"]),
        ("def ()", "async def ()", ["is now async"]),
        ("async def ()", "def ()", ["is no longer async"]),
    ],
)
def test_a_narrower_signature_is_named(before, now, expected):
    assert list(narrowings(before, now)) == expected


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ("async def (a, /, b=1, *c, d, **e)", "async def (a, /, b=1, *c, d, **e)"),
        ("def (a)", "def (a, b=1)"),
        ("def (a)", "def (a, *, b=1)"),
        ("def (a)", "def (a=1)"),
        ("def (a)", "def (a, *args, **options)"),
        ("def (*, a)", "def (a)"),
        ("def (a, /)", "def (a)"),
        ("def (a, /)", "def (renamed, /)"),
        ("def (*args, **options)", "def (*values, extra=1, **keywords)"),
        ("def (*, a=1, b=2)", "def (*, b=2, new=0, a=1)"),
        ("def (*, a=...)", "def (*, a=None)"),
    ],
)
def test_a_wider_signature_passes(before, now):
    assert list(narrowings(before, now)) == []


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ({"x": ["class", "def (a)"]}, []),
        ({"x": ["new", "def (a, b=1)", "class"], "y": ["def (required)"]}, []),
        ({"y": ["class", "def (a)"]}, ["x is gone"]),
        ({"x": ["def (a)"]}, ["x has lost 'class', and has ['def (a)']"]),
        ({"x": ["class"]}, ["x has lost 'def (a)', and has ['class']"]),
        ({"x": ["class", "def ()"]}, ["x: a is gone"]),
    ],
)
def test_names_and_facts_may_be_added_but_not_lost(now, expected):
    assert losses({"x": ["class", "def (a)"]}, now) == expected
