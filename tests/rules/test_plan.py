"""From a submit to its job's row, with no runtime."""

from decimal import Decimal

import pytest

import arcp
from arcp.runtime.rules import funds
from arcp.runtime.rules.offers import Catalogue, Offer
from arcp.runtime.rules.plan import Planner
from arcp.wire.messages import Constraints, Submit
from tests.rules.values import caller, job, verdict

TRACE, SPAN = "a" * 32, "b" * 16
PARENT = job(
    spec={"lease": {"tool.call": ["search.*"], "cost.budget": ["USD:5"]}, "lease_deadline": 200},
    state={"budget": {"USD": Decimal(2)}},
)


def planned(who=None, trace=None, agent="echo", **fields):
    planner = Planner(Catalogue([Offer("echo", "1", retries=2)]), arcp.Limits(), default_ttl=600)
    return planner.plan(who or caller(), Submit(agent, **fields), trace, now=100, created_at=100.5)


def test_a_policy_caps_what_is_asked():
    who = caller(policy=arcp.Policy(max_runtime=30, budget="USD:1"))
    row = planned(who, max_runtime_sec=60, lease_request={"cost.budget": ["USD:9"]})
    assert (row.status, row.agent, row.principal) == ("pending", "echo@1", "alice")
    assert (row.spec.runtime_deadline, row.spec.ttl, row.spec.retries) == (130, 600, 2)
    assert row.state.budget == {"USD": 1}


@pytest.mark.parametrize(
    ("trace", "given_span", "kept", "span"),
    [
        (TRACE, None, True, None),
        (TRACE.upper(), SPAN, True, SPAN),
        (TRACE, "nonsense", True, None),
        (f"00-{TRACE}-{SPAN}-01", "c" * 16, True, SPAN),
        ("nonsense", SPAN, False, None),
        (f"cc-{TRACE}-{SPAN}-01-more", None, True, SPAN),
        (f"00-{TRACE}-{SPAN}-01-more", None, False, None),
        (f"ff-{TRACE}-{SPAN}-01", None, False, None),
        (TRACE, "0" * 16, True, None),
        (None, SPAN, False, None),
    ],
)
def test_the_trace_of_a_job(trace, given_span, kept, span):
    spec = planned(trace=trace, parent_span_id=given_span).spec
    assert (spec.trace_id == TRACE, spec.parent_span_id) == (kept, span)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"lease_request": {"tool.call": ["search.web"]}}, True),
        ({"lease_request": {"tool.call": ["*"]}}, arcp.LeaseSubsetViolation),
        ({"lease_request": {"cost.budget": ["USD:2"]}}, True),
        ({"lease_request": {"cost.budget": ["USD:3"]}}, arcp.LeaseSubsetViolation),
        ({"lease_constraints": Constraints(expires_in=100)}, True),
        ({"lease_constraints": Constraints(expires_in=101)}, arcp.LeaseSubsetViolation),
    ],
)
def test_a_child_stays_within_its_parent(fields, expected):
    assert verdict(planned, caller(parent=PARENT), **fields) is expected
    assert PARENT.state.budget == {"USD": 2}


@pytest.mark.parametrize(
    ("parent_id", "given", "left", "expected"),
    [
        (None, "USD:1", "0.01", True),
        (None, "USD:1", "0", arcp.BudgetExhausted),
        ("job_parent", "USD:1", "0", arcp.BudgetExhausted),
        ("job_parent", "USD:0", "-0.01", arcp.BudgetExhausted),
        (None, "USD:0", "0", arcp.BudgetExhausted),
        ("job_parent", "USD:0", "0", True),  # Release 0.1.0 stored every child of zero like this.
    ],
)
def test_whether_a_budget_allows_an_operation(parent_id, given, left, expected):
    spec = {"parent_id": parent_id, "lease": {"cost.budget": [given]}}
    assert (
        verdict(funds.require, job(spec=spec, state={"budget": {"USD": Decimal(left)}})) is expected
    )
