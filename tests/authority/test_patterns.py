"""Globs, subsets and amounts, without a runtime."""

import itertools
import re
from decimal import Decimal
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import arcp
from arcp import globs
from arcp import lease as leases

SEGMENTS = ["a", "b", "ab", "*", "a*", "*b", "*a*", "**"]
NAMES = ["a", "b", "ab", "ba"]
TARGETS = ["/".join(parts) for n in (1, 2, 3, 4) for parts in itertools.product(NAMES, repeat=n)]
patterns = st.lists(st.sampled_from(SEGMENTS), min_size=1, max_size=4).map("/".join)
pattern_lists = st.lists(patterns, min_size=1, max_size=3)


@cache
def matched(*patterns):
    """By regular expressions, which share no code with the matcher."""
    expressions = (
        "".join(
            "(?:/[^/]*)*" if part == "**" else "/" + part.replace("*", "[^/]*")
            for part in pattern.split("/")
        )
        for pattern in patterns
    )
    either = re.compile("|".join(expressions))
    return {target for target in TARGETS if either.fullmatch("/" + target)}


@pytest.mark.parametrize(
    ("pattern", "target", "expected"),
    [
        ("/data/**", "/data", True),
        ("/data/**", "/data/a/b", True),
        ("/data/**", "/data-old/x", False),
        ("/data/*", "/data/a/b", False),
        ("/data/**/*.py", "/data/x.py", True),
        ("/data/*.py", "/data/x.pyc", False),
        ("search", "search.web", False),
        ("search.*", "searchXweb", False),
        ("/a/[bc]?", "/a/bx", False),
        ("/a/[bc]?", "/a/[bc]?", True),
        ("/a/*", "/a/line\nbreak", True),
        ("/a/b", "/a/b\n", False),
    ],
)
def test_patterns_are_anchored_and_only_stars_are_special(pattern, target, expected):
    assert globs.matches(pattern, target) is expected


@given(patterns)
def test_matching_agrees_with_regular_expressions(pattern):
    assert {target for target in TARGETS if globs.matches(pattern, target)} == matched(pattern)


@pytest.mark.parametrize(
    ("pattern", "target"),
    [("*a" * 200 + "*b*c", "a" * 4000 + "c"), ("**/a/" * 200 + "**/b/**", "a/" * 4000)],
    ids=["stars", "double stars"],
)
def test_a_pattern_that_would_backtrack_for_ever_is_answered(pattern, target):
    assert not globs.matches(pattern, target)


def near(pattern):
    """Each pattern with one segment replaced or added, where a wrong proof is likeliest."""
    parts = pattern.split("/")
    for at, segment in itertools.product(range(len(parts) + 1), SEGMENTS):
        yield "/".join([*parts[:at], segment, *parts[at + 1 :]])
        yield "/".join([*parts[:at], segment, *parts[at:]])


@given(pattern_lists)
def test_whatever_a_delegated_lease_allows_its_parent_allows(parent):
    allowed = matched(*parent)
    for pattern in near(parent[0]):
        try:
            leases.finish(leases.subset_steps({"tool.call": [pattern]}, {"tool.call": parent}))
        except arcp.LeaseSubsetViolation:
            assert pattern not in parent
        else:
            assert matched(pattern) <= allowed


@given(pattern_lists, pattern_lists)
def test_a_granted_lease_is_within_both_the_request_and_the_policy(asked, allowed):
    both = leases.finish(leases.overlap_steps(asked, allowed))
    assert matched(*both) <= matched(*asked) & matched(*allowed)


@given(patterns, st.lists(st.sampled_from(NAMES), min_size=1, max_size=3))
def test_a_policy_of_one_tree_withholds_nothing_inside_it(asked, directory):
    tree = "/".join([*directory, "**"])
    both = leases.finish(leases.overlap_steps([asked], [tree]))
    assert matched(*both) == matched(asked) & matched(tree)


@given(patterns, st.sampled_from(TARGETS[:84]))
def test_a_search_skips_no_directory_that_holds_a_match(pattern, directory):
    if any(target.startswith(directory + "/") for target in matched(pattern)):
        assert globs.may_match_below(pattern, directory)


@pytest.mark.parametrize(
    ("lease", "budget", "expected"),
    [
        ({"fs.read": "/a/**"}, None, {"fs.read": ["/a/**"]}),
        ({"fs.read": ("/a", "/b")}, None, {"fs.read": ["/a", "/b"]}),
        ({"fs.read": [Path("/a") / "**"]}, None, {"fs.read": ["/a/**"]}),
        ({"fs.read": Path("/a")}, None, {"fs.read": ["/a"]}),
        ({"x-vendor.acme.db": ["t*"]}, None, {"x-vendor.acme.db": ["t*"]}),
        (None, "USD:5", {"cost.budget": ["USD:5"]}),
        (None, ["USD:5", "credits:10"], {"cost.budget": ["USD:5", "credits:10"]}),
        (None, {"USD": 0.1, "EUR": Decimal("1E+2")}, {"cost.budget": ["USD:0.1", "EUR:100"]}),
        (None, {"USD": 1e-7}, {"cost.budget": ["USD:0.0000001"]}),
    ],
)
def test_the_ways_to_write_a_lease(lease, budget, expected):
    assert leases.request(lease, budget) == expected


@pytest.mark.parametrize(
    ("lease", "budget", "cause"),
    [
        ({"fs.reed": ["/a"]}, None, "unknown lease namespace 'fs.reed'"),
        ({"fs": {"read": ["/a"]}}, None, "unknown lease namespace 'fs'"),
        (["fs.read"], None, "maps namespaces to patterns"),
        ({"fs.read": [""]}, None, "a pattern is text"),
        ({"fs.read": True}, None, "a pattern is text"),
        ({"fs.read": ["/a\0"]}, None, "a pattern is text"),
        ({"fs.read": ["/a"] * 1001}, None, "over 1000 patterns"),
        ({"cost.budget": ["USD:1"]}, "USD:2", "give the budget once"),
        (None, [], "empty"),
        (None, {"USD": -1}, "not negative"),
        (None, {"USD": True}, "must be a number"),
        *((None, text, "like USD:5.00") for text in (5, "", "$5", "5 USD", "USD: 5", "USD:1,000")),
    ],
)
def test_a_mistake_in_a_lease_is_named(lease, budget, cause):
    with pytest.raises(arcp.InvalidRequest, match=cause):
        leases.request(lease, budget)
