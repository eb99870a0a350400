import json
from pathlib import Path

import pytest

import arcp

NEEDS = {"tool.call": ["search.*", "refund"], "cost.budget": ["USD:5", "credits:9"]}


async def clerk(input, ctx):
    if input == "deny":
        raise arcp.PermissionDenied("not today")
    if input:
        ctx.authorize(*input)
    return ctx.lease


@pytest.fixture
def offer(start):
    """Serve `clerk`, with one version for each of `needs`."""

    def started(*needs, **settings):
        runtime = arcp.Runtime(**settings)
        for version, lease in enumerate(needs, 1):
            runtime.agent(version=str(version), needs=lease)(clerk)
        return start(runtime)

    return started


async def test_agents_shows_the_needs_of_each_version(offer, cli):
    await offer(NEEDS, {"model.use": "gpt-*"}, None, NEEDS)
    listed = (await cli("agents")).out
    assert "needs tool.call=search.*, tool.call=refund, cost.budget=USD:5, cost.budget=" in listed
    assert "needs (version 2) model.use=gpt-*" in listed and "needs (version 3) nothing" in listed
    described = (await cli("agents", "clerk")).out
    assert "Needs\n  tool.call=search.*\n" in described
    assert "Needs (version 2)\n  model.use=gpt-*\n" in described
    (fields,) = (await cli("agents", "--json")).json
    assert fields["needs"] == NEEDS
    assert fields["needs_by_version"] == {"2": {"model.use": ["gpt-*"]}, "3": {}}


async def test_the_flag_grants_the_named_version_its_needs_and_says_so(offer, cli):
    await offer(NEEDS, {"model.use": "gpt-*"}, None)
    assert (await cli("run", "clerk", "--grant-needs")).json == NEEDS
    second = await cli("run", "clerk@2", "--grant-needs", "--quiet")
    assert second.json == {"model.use": ["gpt-*"]}
    assert second.err == "Granting what clerk@2 needs: model.use=gpt-*\n"
    third = await cli("run", "clerk@3", "--grant-needs", "--lease", "tool.call=a")
    assert third.json == {"tool.call": ["a"]}
    assert third.err == "clerk@3 declares no needs, so --grant-needs adds nothing\n"
    (await cli("run", "clerk@4", "--grant-needs")).refused("no version 4")
    (await cli("run", "clerc", "--grant-needs")).refused("did you mean clerk?")
    detached = await cli("run", "clerk", "--grant-needs", "--detach")
    assert (await cli("show", detached.out.strip(), "--json")).json["lease"] == NEEDS


@pytest.mark.parametrize("budget", [["--budget", "usd:7"], ["--lease", "cost.budget=usd:7"]])
async def test_the_callers_grants_are_added_and_its_amount_wins(offer, cli, budget):
    await offer(NEEDS)
    own = ["--lease", "tool.call=refund", "--lease", "model.use=a", *budget]
    ran = await cli("run", "clerk", "--grant-needs", *own)
    assert ran.json == {
        "tool.call": ["refund", "search.*"],
        "model.use": ["a"],
        "cost.budget": ["usd:7", "credits:9"],
    }
    assert ran.err == "Granting what clerk needs: tool.call=search.*, cost.budget=credits:9\n"


async def test_it_says_what_the_policy_took_away(offer, cli, tmp_path):
    here = tmp_path.resolve()
    files = {"fs.read": ["data/**", f"{here}/logs/**"], "fs.write": ["out/**"]}
    allowed = {"tool.call": "search.web", "fs.read": ["data/**", "logs/a/**"]}
    await offer(NEEDS | files, policy=arcp.Policy(lease=allowed, budget="USD:1"))
    assert (await cli("run", "clerk", "--grant-needs")).err.splitlines()[1:] == [
        "The policy narrowed tool.call=search.* to search.web",
        "The policy took away tool.call=refund",
        f"The policy narrowed fs.read={here}/logs/** to {here}/logs/a/**",
        f"For fs.read=data/** the job has {here}/data/**",
        "The policy took away fs.write=out/**",
        "The policy caps the budget at USD:1",
    ]
    ran = await cli("run", "clerk", "--grant-needs", "--json")
    said = json.loads(ran.err)
    assert (said["kind"], said["needs"], said["lease"]) == ("grant", NEEDS | files, ran.json)


async def test_paths_that_the_policy_took_are_named_without_the_flag_too(offer, cli, tmp_path):
    here = tmp_path.resolve()
    await offer({}, policy=arcp.Policy(lease={"fs.read": ["a/**"]}))
    ran = await cli("run", "clerk", "--lease", "fs.read=a/**", "--lease", f"fs.write={here}/b/**")
    assert ran.err.splitlines() == [f"The policy took away fs.write={here}/b/**"]


async def test_a_denied_job_names_the_flag_only_if_it_would_add_something(offer, cli):
    await offer(NEEDS, None, policy=arcp.Policy(lease={"tool.call": "search.*"}))
    refund = '["tool.call", "refund"]'
    ran = await cli("run", "clerk", refund, "--lease", "tool.call=search.*")
    ran.refused("PERMISSION_DENIED", "; --grant-needs would add tool.call=refund\n", status=1)
    ran = await cli("run", "clerk", '["cost.budget", "USD"]')
    ran.refused("cost.budget=USD:5 and 1 more", status=1)
    for arguments in (
        ["clerk@2", refund],
        ["clerk", refund, "--grant-needs"],
        ["clerk", refund, "--lease", "tool.call=refund", "--lease", "tool.call=search.*"],
        ["clerk", '"deny"', "--lease", "tool.call=*"],
    ):
        ran = await cli("run", *arguments)
        assert ran.status == 1 and "PERMISSION_DENIED" in ran.err and "would add" not in ran.err


async def test_it_works_with_an_app(cli):
    Path("needy.py").write_text(
        "import arcp\nruntime = arcp.Runtime()\n"
        "@runtime.agent(needs={'fs.read': 'needy.py'})\n"
        "async def read(input, ctx): return (await ctx.fs.read_text('needy.py'))[:6]\n"
    )
    assert (await cli("run", "read", "--app", "needy.py", "--grant-needs")).out == "import"


async def test_needs_stay_text_on_one_line(offer, cli):
    odd = "\x1b[2J[bold]\nThe policy\u202e"
    await offer({"tool.call": odd, f"x-{odd}": "a"}, policy=arcp.Policy(lease={}))
    granted = await cli("run", "clerk", "--grant-needs")
    denied = await cli("run", "clerk", '"deny"')
    assert len(granted.err.splitlines()) == 3
    listings = [(await cli("agents", *name)).out for name in ([], ["clerk"])]
    for shown in (granted.err, denied.err, *listings):
        assert "\\x1b[2J[bold] The policy\\u202e" in shown
        assert shown.replace("\n", "").isprintable()


PROGRAM_APP = """
import arcp

runtime = arcp.Runtime()
script = 'printf "%.7s" "${OPENAI_API_KEY:?is missing}"'
runtime.command("key", ["sh", "-c", script], needs={"model.use": ["gpt-*"]})
"""
ROUTE = """
secret_key = { env = "ONLY_SET_ON_THE_SERVER" }

[[models]]
pattern = "gpt-*"
api = "openai"
base_url = "http://127.0.0.1:9/v1"
api_key = { env = "OPENAI_API_KEY" }
"""


async def test_an_embedded_app_has_the_routes_of_the_file_and_nothing_else(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-real-0123456789")
    Path("app.py").write_text(PROGRAM_APP)
    Path("arcp.toml").write_text(ROUTE)
    ran = await cli("run", "key", "--app", "app.py", "--grant-needs")
    assert (ran.status, ran.out) == (0, "sk-arcp")

    ran = await cli("run", "key", "--app", "app.py", "-q")
    ran.refused("; --grant-needs would add model.use=gpt-*", status=1)

    Path("arcp.toml").write_text("It is not TOML, and has no routes.")
    assert (await cli("run", "key", "--app", "app.py")).out == "sk-real"
