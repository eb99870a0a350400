"""Shell completion: what each shell's script is told, and installing the script."""

import asyncio
import os
import shlex
import sys
from subprocess import PIPE

import pytest

from tests.cli.processes import ending

STATUSES = "pending running input_required success error cancelled timed_out"


@pytest.fixture
def ask(cli, monkeypatch):
    """Ask as a script does that the first release installed."""

    async def asked(shell, line, **variables):
        variables["_ARCP_COMPLETE"] = f"complete_{shell}"
        if shell == "bash":
            variables |= {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        else:
            variables["_TYPER_COMPLETE_ARGS"] = line
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return await cli()

    return asked


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("arcp artifact ", "put get release"),
        ("arcp --v", "--version"),
        ("arcp --version r", "run result rerun"),
        ("arcp serve --no-", "--no-secrets-need-tls --no-listen --no-strict --no-uvloop"),
        ("arcp jobs --status ", STATUSES),
        ("arcp run echo --gr", "--grant-needs"),
        ("arcp jobs --status r", "running"),
        ("arcp usage --by ", "principal agent day month"),
        ("arcp jobs --dialect r", "rfc1"),
        ("arcp run echo -o fi", ""),
        ("arcp run 'ti", ""),
        ("arcp nonsense x", ""),
    ],
)
async def test_words_are_offered_without_a_runtime(ask, line, offered):
    outcome = await ask("bash", line)
    assert (outcome.status, outcome.out.split(), outcome.err) == (0, offered.split(), "")


async def test_the_runtime_on_the_line_is_the_one_asked(serve, ask):
    served = await serve(tokens={"secret": "alice"})
    outcome = await ask("bash", f"arcp run --url {served.url} --token secret ti")
    assert outcome.out == "ticker\n"


async def test_each_shell_is_answered_in_its_own_form(ask):
    about = "Answer a job's question."
    zsh = (await ask("zsh", "arcp an")).out
    assert zsh == f"local -a offers=({shlex.quote(f'answer:{about}')}); _describe arcp offers\n"
    assert (await ask("zsh", "arcp artifact put ")).out == "_files\n"
    fish = await ask("fish", "arcp an", _TYPER_COMPLETE_FISH_ACTION="get-args")
    assert fish.out == f"answer\t{about}\n"
    for line, status in [("arcp an", 0), ("arcp artifact put ", 1)]:
        outcome = await ask("fish", line, _TYPER_COMPLETE_FISH_ACTION="is-args")
        assert (outcome.status, outcome.out) == (status, "")
    begun = await ask("powershell", "arcp an", _TYPER_COMPLETE_WORD_TO_COMPLETE="an")
    assert begun.out == f"answer:::{about}\n"
    assert (await ask("powershell", "arcp store")).out.startswith("copy:::Copy")
    (await ask("tcsh", "arcp an")).refused("--install-completion", status=1)


async def in_bash(script, home):
    program = home / "arcp"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m arcp "$@"\n')
    program.chmod(0o755)
    environment = os.environ | {"HOME": str(home), "PATH": f"{home}:{os.environ['PATH']}"}
    child = await asyncio.create_subprocess_exec(
        "bash", "-c", script, env=environment, stdout=PIPE, stderr=PIPE
    )
    status, out, err = await ending(child)
    assert (status, err) == (0, "")
    return out.decode()


async def test_bash_completes_once_the_script_is_installed(tmp_path):
    own = b"# caf\xe9, in a legacy code page"
    (tmp_path / ".bashrc").write_bytes(own)
    said = await in_bash("arcp --install-completion; arcp --install-completion; exit", tmp_path)
    script = tmp_path / ".bash_completions/arcp.sh"
    assert f"bash completion installed in {script}" in said
    assert (tmp_path / ".bashrc").read_bytes() == own + f"\nsource '{script}'\n".encode()
    assert await in_bash("arcp --show-completion; exit", tmp_path) == script.read_text()

    press_tab = """
        source ~/.bashrc
        function=$(complete -p arcp | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        COMP_WORDS=(arcp r) COMP_CWORD=1
        $function arcp
        echo "${COMPREPLY[@]}"
    """
    assert await in_bash(press_tab, tmp_path) == "run result rerun\n"
