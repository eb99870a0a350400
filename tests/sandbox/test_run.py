"""`ctx.run` and `sandbox=`: input, output, the environment, limits, and failing closed."""

import os
import shutil
import subprocess
import sys

import pytest

import arcp
from arcp import events
from tests.support.waiting import collect, soon

MIB = 1024**2


def python(script):
    return [sys.executable, "-c", script]


async def test_it_gives_the_status_and_both_streams_as_text(run):
    done = await run(r"cat; printf 'caf\351' >&2; exit 3", input="é\r\n")
    assert (done.returncode, done.stdout, done.stderr) == (3, "é\r\n", "caf\ufffd")
    assert not done.truncated
    assert (await run("kill -9 $$")).returncode == 137
    assert (await run(["wc", "-c"], input=bytes(3 * MIB))).stdout == f"{3 * MIB}\n"


async def test_long_output_keeps_its_start_and_its_end(run):
    settings = {"limits": arcp.Limits(run_output_size=12)}
    done = await run("echo first; head -c 5000000 /dev/zero; echo -last", settings=settings)
    assert (done.stdout, done.truncated) == ("first\n\n[5000000 bytes left out]\n-last\n", True)
    assert not (await run("echo eleven.....", settings=settings)).truncated


async def test_a_timeout_has_what_was_printed(run):
    with pytest.raises(arcp.Timeout, match="sh did not end within 1 s") as raised:
        await run("trap 'echo stopped >&2' TERM; echo so far; sleep 60 & wait", timeout=1)
    assert raised.value.details == {"stdout": "so far\n", "stderr": "stopped\n"}


async def test_a_program_gets_the_usual_signals(run):
    assert (await run("yes | head -1")).stderr == ""
    status = (await run(["cat", "/proc/self/status"])).stdout
    ignored = int(status.partition("SigIgn:")[2].split()[0], 16)
    assert not ignored & (1 << 12 | 1 << 24)


async def test_it_has_no_privileges_and_sees_no_other_process(run):
    done = await run("grep -E 'CapEff|NoNewPrivs' /proc/self/status; echo /proc/[0-9]*")
    assert done.stdout.split() == ["CapEff:", "0" * 16, "NoNewPrivs:", "1", "/proc/1", "/proc/2"]
    assert (await run(["unshare", "--user", "true"])).returncode


async def test_it_sees_nothing_of_the_runtimes_environment(run, monkeypatch):
    monkeypatch.setenv("PLAIN", "needle")
    done = await run("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline", env={"GIVEN": "yes"})
    assert "GIVEN=yes" in done.stdout
    assert "needle" not in done.stdout


async def test_nor_does_a_sandboxed_command(bubblewrap, monkeypatch):
    monkeypatch.setenv("PLAIN", "needle")
    runtime = arcp.Runtime()
    runtime.command("it", ["sh", "-c", "echo $PLAIN $GIVEN"], env={"GIVEN": "yes"}, sandbox=True)
    async with runtime.connect() as session:
        assert await soon(session.invoke("it")) == "yes\n"


@pytest.mark.parametrize(
    ("argv", "options", "cause"),
    [
        ([], {}, "must be a list"),
        ([""], {}, "must begin with a program"),
        (["true"], {"input": {"a": 1}}, "text or bytes"),
        (["true", "\ud800"], {}, "lone surrogate"),
        (["true"], {"input": "\ud800"}, "lone surrogate"),
        (["true"], {"cwd": "~/repo"}, "starts with ~"),
        (["true"], {"cwd": 3}, "must be a path"),
        (["true"], {"timeout": 0}, "timeout must be positive"),
        (["true"], {"sandbox": False}, "always has a sandbox"),
        (["true"], {"sandbox": "yes"}, r"arcp\.Sandbox"),
        (["true"], {"env": {"A=B": "c"}}, "variable 'A=B'"),
        (["true"], {"env": ["A=B"]}, "env maps names"),
    ],
)
async def test_a_bad_argument_is_named(run, argv, options, cause):
    with pytest.raises(arcp.InvalidRequest, match=cause):
        await run(argv, **options)


@pytest.mark.parametrize(
    "options",
    [{"memory": "1GB"}, {"memory": 512}, {"processes": 0}, {"cpu": -1}, {"read": ["/a/*.py"]}],
)
def test_a_bad_sandbox_is_refused_by_its_field(options):
    with pytest.raises(arcp.InvalidRequest, match=f"a sandbox's {next(iter(options))}"):
        arcp.Sandbox(**options)


async def test_a_program_that_the_sandbox_lacks_names_the_remedy(run, tmp_path):
    program = shutil.copy(shutil.which("true"), tmp_path)
    with pytest.raises(arcp.InternalError, match=r"cannot run .*Sandbox\(read=\)"):
        await run([program])
    assert (await run([program], sandbox=arcp.Sandbox(read=program))).returncode == 0


async def test_so_do_other_programs_that_cannot_start(run, tmp_path):
    (tmp_path / "script").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (tmp_path / "script").chmod(0o755)
    with pytest.raises(arcp.InternalError, match="line endings"):
        await run(["./script"], {"fs.read": [f"{tmp_path}/**"]}, cwd=tmp_path)
    with pytest.raises(arcp.InternalError, match="in its cwd, which is /tmp"):
        await run(["./script"])
    with pytest.raises(arcp.InternalError, match="no shell splits"):
        await run(["ls -l"])
    with pytest.raises(arcp.InternalError, match="pass long text as its input"):
        await run(["echo", "x" * 3 * MIB])


async def test_the_runtimes_venv_is_on_the_path(run, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(shutil.which('bwrap'))}:/bin")
    assert (await run(["python3", "-c", "import msgspec"])).returncode == 0


async def test_a_failed_program_is_told_why_its_request_was_refused(run):
    done = await run(
        ["curl", "-sS", "https://127.0.0.1:9/"], {"net.fetch": ["https://127.0.0.1:9/a"]}
    )
    assert "[its last request was refused: the lease allows only some paths" in done.stderr


async def test_a_run_is_logged_and_needs_money_left(bubblewrap):
    runtime = arcp.Runtime()

    @runtime.agent
    def it(_, ctx):
        ctx.run(["sh", "-c", "exit 2"])
        ctx.spend(1)
        ctx.run(["true"])

    async with runtime.connect() as session:
        job = await session.submit("it", budget="USD:1")
        with pytest.raises(arcp.BudgetExhausted):
            await soon(job.result())
        call, result, *_ = await collect(job.events())
    assert isinstance(call, events.ToolCall)
    assert (call.tool, call.args) == ("run", {"argv": ["sh", "-c", "exit 2"]})
    assert result.result == {"returncode": 2}


async def test_one_process_cannot_take_more_than_the_memory(run):
    sandbox = arcp.Sandbox(memory=64 * MIB)
    assert "MemoryError" in (await run(python("bytearray(99 << 20)"), sandbox=sandbox)).stderr
    assert (await run(python("bytearray(30 << 20)"), sandbox=sandbox)).returncode == 0
    for scratch in ("/tmp", "/dev/shm"):
        done = await run(f"head -c {65 * MIB} /dev/zero > {scratch}/f", sandbox=sandbox)
        assert "No space left" in done.stderr


async def test_nor_can_several_together_though_what_they_share_counts_once(run):
    script = "import os, time; {}; os.fork(); os.fork(); {}; time.sleep({})"
    take, sandbox = "held = b'x' * (40 << 20)", arcp.Sandbox(memory=100 * MIB)
    done = await run(python(script.format("pass", take, 60)), sandbox=sandbox)
    assert done.returncode == 137
    assert f"memory limit of {100 * MIB} bytes" in done.stderr
    assert (await run(python(script.format(take, "pass", 0.5)), sandbox=sandbox)).returncode == 0


async def test_processes_are_capped_also_for_root(run):
    script = "for n in $(seq {}); do sleep {} & done; wait"
    sandbox = arcp.Sandbox(processes=5)
    done = await run(script.format(20, 60), sandbox=sandbox)
    assert done.returncode
    assert ("processes limit of 5" if os.getuid() == 0 else "fork") in done.stderr
    assert (await run(script.format(4, 0.2), sandbox=sandbox)).returncode == 0


async def test_cpu_time_counts_for_all_processes_together(bubblewrap):
    runtime = arcp.Runtime()
    script = "while :; do timeout 0.05 sh -c 'while :; do :; done'; done"
    runtime.command("it", ["sh", "-c", script], sandbox=arcp.Sandbox(cpu=0.2))
    async with runtime.connect() as session:
        with pytest.raises(arcp.InternalError, match=r"sh was ended at .* cpu limit of 0\.2 s"):
            await soon(session.invoke("it"))


async def test_a_sandboxed_commands_output_is_capped(bubblewrap):
    runtime = arcp.Runtime(limits=arcp.Limits(result_size=MIB))
    runtime.command("it", ["yes"], sandbox=True)
    async with runtime.connect() as session:
        with pytest.raises(arcp.InternalError, match="result_size"):
            await soon(session.invoke("it"))


@pytest.mark.parametrize(
    ("says", "remedy"),
    [
        (None, "not on the PATH.*apt install bubblewrap"),
        ("bwrap: Unknown option --bind-fd", "too old.*0.10 or later"),
        ("bwrap: setting up uid map: Permission denied", "uid map.*Docker.*AppArmor"),
    ],
)
async def test_without_bubblewrap_nothing_runs(run, tmp_path, monkeypatch, says, remedy):
    touch = [shutil.which("touch"), tmp_path / "ran"]
    monkeypatch.setenv("PATH", str(tmp_path))
    if says:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho '{says}' >&2; exit 1\n")
        (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(arcp.InternalError, match=remedy) as raised:
        await run(touch)
    assert raised.value.details == {"cause": "sandbox_unavailable"}
    runtime = arcp.Runtime()
    runtime.command("it", touch, sandbox=True)
    with pytest.raises(arcp.InternalError, match=f"the command it .*{remedy}"):
        async with runtime.serve(port=0):
            pass
    assert not (tmp_path / "ran").exists()


def test_where_namespaces_are_forbidden_arcp_serve_names_the_remedy(bubblewrap, tmp_path):
    (tmp_path / "app.py").write_text(
        "import arcp\nruntime = arcp.Runtime()\nruntime.command('it', ['true'], sandbox=True)\n"
    )
    forbidding = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
    serve = [sys.executable, "-m", "arcp", "serve", "app.py", "--port", "0"]
    done = subprocess.run(
        [*forbidding, "--die-with-parent", *serve],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode
    assert "user.max_user_namespaces" in done.stderr
    assert "Traceback" not in done.stderr


async def test_a_read_that_does_not_exist_stops_the_start(bubblewrap, tmp_path):
    runtime = arcp.Runtime()
    runtime.command("it", ["true"], sandbox=arcp.Sandbox(read=[tmp_path / "typo"]))
    with pytest.raises(arcp.InternalError, match="typo: it does not exist"):
        await runtime.connect()
