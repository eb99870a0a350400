"""Schedules and the keys of teams in `arcp.toml`, and `arcp schedules`."""

import asyncio
from pathlib import Path

import pytest

from arcp.cli.exits import Failure
from arcp.cli.hosting import config, overrides
from arcp.testing import sample_runtime
from tests.cli.processes import ending, process
from tests.support.waiting import collect, until

APP = 'app = "arcp.testing:runtime"\nstore = "memory"\nport = 0\n'
SCHEDULE = '[schedules.nightly]\nagent = "echo"\nprincipal = "cron"\n'
NIGHTLY = SCHEDULE + 'cron = "0 3 * * *"\n'
TEAM = """
tokens = { alice = "a", ops = "o" }

[policy]
quota = { day = "USD: 5", month = ["USD:100", "EUR:50"] }

[policies.ops]
inspect = "*"
answer = ["alice"]
cancel = "alice, cron"
quota = {}

[policies.cron]
budget = "USD:1"

[schedules.often]
agent = "echo"
input = { city = "Zürich", day = 2030-01-31 }
cron = "* * * * * *"
timezone = "Europe/Zurich"
principal = "cron"
overlap = "allow"
labels = { team = "billing" }
budget = "USD:2"
lease.tool.call = "search"
max-runtime = "1m"
priority = -1
"""


def configured(toml, encoding="utf-8"):
    Path("arcp.toml").write_bytes(toml.encode(encoding))
    runtime = sample_runtime()
    overrides.apply(runtime, config.load(None, {}))
    return runtime


async def test_the_file_s_schedules_operators_and_quotas_take_effect(start, cli):
    served = await start(configured(TEAM.replace("\n", "\r\n"), "utf-16"))
    ops, alice = await served.connect(token="o"), await served.connect(token="a")
    info, *_ = await until(lambda: collect(ops.jobs(labels={"schedule": "often"})))
    assert (info.principal, info.labels["team"]) == ("cron", "billing")
    assert info.lease == {"tool.call": ["search"], "cost.budget": ["USD:1"]}
    assert await (await ops.subscribe(info.id)).input() == {"city": "Zürich", "day": "2030-01-31"}
    limits = {(one.period, one.currency): one.limit for one in await alice.quotas()}
    assert limits == {("day", "USD"): 5, ("month", "USD"): 100, ("month", "EUR"): 50}
    assert await ops.quotas() == []
    asks = await alice.submit("ask", "Who?")
    await until(lambda: collect(alice.jobs(status="input_required")))
    assert (await cli("answer", asks.id, "me", "--token", "o")).status == 0
    sleeps = await alice.submit("sleep", {"seconds": 600})
    assert (await cli("cancel", sleeps.id, "--token", "o")).status == 0


async def test_schedules_are_listed_with_their_runs_and_problems(start, cli):
    async def stays(input):
        await asyncio.Event().wait()

    await start()
    assert (await cli("schedules")).err == "No schedules\n"
    runtime = sample_runtime()
    runtime.agent(stays)
    runtime.schedule("often", "stays", cron="* * * * * *", principal="local")
    runtime.schedule("rare", "echo", cron="0 3 29 2 *", timezone="Asia/Tokyo", principal="local")
    session = await (await start(runtime)).connect()

    async def skipped():
        return next((one for one in await session.schedules() if one.last_problem), None)

    often = await until(skipped)
    heading, first, second = (await cli("schedules")).out.splitlines()
    assert heading.split()[-3:] == ["JOB", "STATUS", "PROBLEM"]
    assert first.partition(often.last_job_id)[2].split()[0] == "running"
    assert often.last_job_id in first and first.endswith(often.last_problem)
    assert "0 3 29 2 * Asia/Tokyo" in second and "(in " in second and second.endswith("never")
    assert [one["name"] for one in (await cli("schedules", "--json")).json] == ["often", "rare"]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('policy.inspekt = "*"', "policy.inspekt; did you mean inspect?"),
        ('policy.inspect = ["bob, alice"]', "policy.inspect: 'bob, alice' would be one name"),
        ('policy.answer = "ann, bob\u200b"', "policy.answer: the name 'bob\\u200b' has an"),
        ('policies.a.cancel = ["bob "]', "policies.a.cancel: the name 'bob ' has a space"),
        ('policy.quota = "USD:5"', "policy.quota must be a table, as { day ="),
        ('policy.quota.monthly = "USD:5"', "policy.quota.monthly; did you mean month?"),
        ("[policy.quota]", "policy.quota is empty"),
        ("policy.quota.day = []", "policy.quota.day: expected an amount"),
        ('policy.month = "USD:5"', "it belongs in quota = { month ="),
        ("policy.quota.day = 5", 'policy.quota.day: expected an amount like "USD:2000"'),
        ('policies.a.quota.day = "USD:2,000"', "policies.a.quota.day: expected an amount"),
        ('policy.quota.day = "$5"', "policy.quota.day: expected an amount"),
        ('[tokens]\ninspect = "*"', "under [policy]"),
        ('[tokens]\nagent = "echo"\ncron = "@daily"', "put a line [schedules.NAME] above"),
        ('cron = "@daily"', "it belongs under [schedules.NAME]"),
        ('[schedule.a]\ncron = "@daily"', "did you mean schedules?"),
        ('[schedules]\ncron = "@daily"', "a table with a name, [schedules.NAME]"),
        ('[[schedules]]\ncron = "@daily"', "must be a table, as [schedules.NAME]"),
        ('[schedules.a.b]\ncron = "@daily"', 'a name with a dot in "quotes"'),
        (NIGHTLY.replace("nightly", '"a\\u001b\\n"'), "[schedules.a\\x1b\\n]: its name must be"),
        (SCHEDULE, "[schedules.nightly] needs cron"),
        (SCHEDULE + 'cron = "61 * * * *"', "schedules.nightly.cron: the cron line '61 * * * *'"),
        (NIGHTLY + 'timezone = "europe/berlin"', "nightly.timezone: there is no time zone"),
        (NIGHTLY + 'tz = "UTC"', "schedules.nightly.tz; did you mean timezone?"),
        (NIGHTLY + 'agents = "a"', "did you mean agent?"),
        (NIGHTLY + "port = 1", "above the first [table]"),
        (NIGHTLY + 'overlap = "queue"', "nightly.overlap: expected one of skip, allow"),
        (NIGHTLY + 'delay = "1m"', "its cron line says when its jobs start"),
        (NIGHTLY + "labels.order = 17", "nightly.labels: order: a label is text"),
        (NIGHTLY + 'labels.tick = "a"', "[schedules.nightly]: it sets the label 'tick' itself"),
        (NIGHTLY + "input.a = [nan]", "nightly.input: nan is not a JSON number"),
    ],
)
def test_a_mistake_is_refused_with_its_file_key_and_cause(toml, message):
    with pytest.raises(Failure) as refusal:
        configured(toml)
    assert refusal.value.message.startswith("arcp.toml: ") and message in refusal.value.message


@pytest.mark.parametrize("rest", ["\nday = 1\n}", ' day = "}",\n}', " # Each.\n}"])
def test_an_inline_table_of_several_lines_gets_a_hint(rest):
    with pytest.raises(Failure, match="must end on its line"):
        configured("[policy]\nquota = {" + rest)


async def test_a_schedule_that_no_policy_admits_gets_a_remedy():
    Path("arcp.toml").write_text(APP + NIGHTLY + "[policies.local]\n")
    async with process("serve") as child:
        status, _, err = await ending(child)
    assert status == 2 and "no policy admits cron; add a table [policies.cron]" in err


async def test_a_mistake_that_only_the_start_shows_has_its_file_too():
    Path("arcp.toml").write_text(APP + NIGHTLY.replace("echo", "ticker") + 'input.n = "many"')
    async with process("serve") as child:
        status, out, err = await ending(child)
    assert (status, out) == (2, b"")
    assert err.startswith("arcp: arcp.toml: [schedules.nightly]: ") and "input" in err
