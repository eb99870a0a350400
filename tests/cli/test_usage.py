"""Help, wrong usage, and what a command loads before it starts."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu", "No such command 'rnu'. Did you mean 'run'? (see `arcp --help`)"),
        ("artifact nope", "No such command 'nope'. (see `arcp artifact --help`)"),
        ("artifact", "Missing command. (see `arcp artifact --help`)"),
        ("store copy a", "Missing argument 'TARGET'. (see `arcp store copy --help`)"),
        ("--vers", "No such option: --vers (Possible options: --version) (see `arcp --help`)"),
        ("run echo -5", "No such option: -5 (put -- before a negative number)"),
    ],
)
async def test_wrong_usage_is_one_line_that_says_where_to_look(cli, line, message):
    outcome = await cli(*line.split())
    assert (outcome.status, outcome.out, outcome.err) == (2, "", f"arcp: {message}\n")


@pytest.mark.parametrize(
    "line",
    [
        "URL",
        "serve URL",
        "serve app.py URL",
        "serve --port=URL",
        "serve --config URL",
        "store copy a b URL",
        "jobs --json --since URL",
        "run echo @URL",
    ],
)
async def test_a_url_in_the_wrong_place_is_shown_without_its_password(cli, monkeypatch, line):
    monkeypatch.setenv("ARCP_DEBUG", "1")
    for url in (
        "postgresql://me:hunter2@db.test/jobs",
        "postgresql://me:a?b//c@ \\'hunter2@db.test/jobs",
        "postgresql://db.test/jobs?user=me&password=a&hunter2",
        "wss://db.test/arcp?token=hunter2",
        "host=db.test password=hunter2",
    ):
        outcome = await cli(*(word.replace("URL", url) for word in line.split()))
        assert outcome.status == 2 and "db.test" in outcome.err and "hunter2" not in outcome.err


async def test_a_token_after_an_unquoted_bearer_is_not_shown(cli):
    outcome = await cli("jobs", "--token", "Bearer", "hunter2")
    assert outcome.err == "arcp: --token takes the token alone, without Bearer\n"


async def test_help_explains_arguments_and_groups_the_options(cli):
    page = (await cli("run", "-h")).out
    headings = [line for line in page.splitlines() if line.endswith(":") and line[0] != " "]
    assert headings == ["Arguments:", "Options:", "The job's terms:", "Connection:"]
    assert "INPUT  JSON, @FILE, or - for stdin." in page
    assert (await cli()).out == (await cli("--help")).out != ""


@pytest.mark.parametrize(
    ("arguments", "unloaded"),
    [
        (["--help"], ["arcp.runtime", "rich", "websockets", "shellingham"]),
        (["logs", "--help"], ["arcp.cli.commands.run", "arcp.cli.hosting"]),
        (["serve", "--help"], ["arcp.client", "arcp.cli.calling"]),
    ],
)
def test_a_command_loads_only_what_it_needs(arguments, unloaded):
    program = (
        "import sys; from arcp.cli.program import execute; "
        f"execute({arguments}); print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert not set(done.stderr.decode().split()).intersection(unloaded)
