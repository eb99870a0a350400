"""One agent's description."""

from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr

import arcp
from tests.support.waiting import until
from tests.teams.browsing import Browser, Refused
from tests.teams.company import Company, company, small_company

__all__ = ["company", "small_company"]


@dataclass
class Order:
    id: str
    count: int = 1


class Login(BaseModel):
    password: SecretStr


AN_ORDER, A_LOGIN, SENTINEL = Order("A-17"), Login(password="hunter2"), object()
SECRETS = {"login": [A_LOGIN]}


async def survey(topic: str = "cats") -> None:
    """Look into a topic."""


async def required(order: Order): ...
async def nullable(order: Order | None): ...
async def anything(value): ...
async def nothing(_: None): ...
async def none_by_default(count: int = None): ...  # noqa: RUF013
async def record(order: Order = AN_ORDER): ...
async def by_field(count: int = Field(3, gt=0)): ...
async def by_factory(names: Annotated[list[str], Field(default_factory=list)]): ...
async def sentinel(value=SENTINEL): ...
async def secret(login: Login = A_LOGIN): ...
async def secret_as_text(key: SecretStr = "hunter2"): ...
async def untyped_secret(value=SECRETS): ...


HINTS = {
    required: {"name": "order", "optional": False},
    nullable: {"name": "order", "optional": True},
    anything: {"name": "value", "optional": True},
    nothing: {"name": "_", "optional": True},
    none_by_default: {"name": "count", "optional": True, "default": None},
    record: {"name": "order", "optional": True, "default": {"id": "A-17", "count": 1}},
    by_field: {"name": "count", "optional": True, "default": 3},
    by_factory: {"name": "names", "optional": True},
    sentinel: {"name": "value", "optional": True},
    secret: {"name": "login", "optional": True},
    secret_as_text: {"name": "key", "optional": True},
    untyped_secret: {"name": "value", "optional": True},
}
SURVEY = {
    "name": "survey",
    "version": "2",
    "description": "Look into a topic.",
    "input_schema": {"type": "string"},
    "needs": {"net.fetch": ["https://example.com/**"]},
    "durable": True,
    "input_name": "topic",
    "input_optional": True,
    "input_default": "cats",
}
SECOND_VERSION = (survey, {"version": "2", "durable": True, "needs": SURVEY["needs"]})


def hints_in(description):
    hints = {key.removeprefix("input_"): it for key, it in description.items() if "input_" in key}
    hints.pop("schema", None)
    return hints


async def test_any_version_is_described_or_refused_as_a_submit_is(company):
    company.policies["intern"] = arcp.Policy(agents=["survey@1"])
    await company.start(survey, SECOND_VERSION)
    browser = await Browser.open(company)
    assert await browser.agent("survey@2") == SURVEY
    assert await browser.agent("survey") == SURVEY | {"version": "1", "needs": {}, "durable": False}
    intern = await Browser.open(company, "intern")
    for agent in ("survey@2", "survey@3", "other", "", "Not a name"):
        refusal = (await intern.raw.submit(agent))["payload"]
        with pytest.raises(Refused) as raised:
            await intern.agent(agent)
        assert str(raised.value) == str(Refused(refusal))


async def test_a_description_says_whether_the_input_may_be_left_out(small_company):
    await small_company.start(*HINTS)
    small_company.runtime.command("list", ["ls"])
    small_company.runtime.command("count", ["wc"], input_type=str)
    browser = await Browser.open(small_company)
    expected = {agent.__name__: hints for agent, hints in HINTS.items()}
    expected |= {"list": {"optional": True}, "count": {"optional": False}}
    for agent, hints in expected.items():
        assert hints_in(await browser.agent(agent)) == hints, agent
        await browser.raw.send("job.submit", {"agent": agent})
        reply = await browser.raw.expect("job.accepted", "session.error")
        assert (reply["type"] == "job.accepted") == hints["optional"], agent


async def test_a_gateway_describes_the_agents_of_other_nodes(postgres_store, stack):
    worker, gateway = Company(postgres_store, stack), Company(postgres_store, stack)
    await worker.start(SECOND_VERSION)
    await gateway.start()
    await until(lambda: gateway.node.known_agents)
    assert await (await Browser.open(gateway)).agent("survey") == SURVEY
