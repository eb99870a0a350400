"""What a sandbox shows of the file system, and which leases it refuses."""

import asyncio
import os
import socket
import sys
from pathlib import Path

import pytest

import arcp
from arcp.runtime.agents.programs.sandbox import system
from arcp.store import whereabouts
from tests.support.waiting import soon


@pytest.fixture
def root(tmp_path):
    for name in ("in/a", "in/deep/b", "out/c", "in-old/d", "outside"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{name}\n")
    return tmp_path


def files(directory):
    return {str(one): one.read_text() for one in directory.rglob("*") if one.is_file()}


async def test_a_program_sees_its_leased_paths_and_nothing_beside_them(run, root):
    (root / "in/link").symlink_to(root / "outside")
    lease = {"fs.read": [f"{root}/in/**"], "fs.write": [f"{root}/out/**"]}
    done = await run("find . -type f | sort; cat in/link in/../outside", lease, cwd=root)
    assert done.stdout.split() == ["./in/a", "./in/deep/b", "./out/c"]
    assert done.stderr.count("No such file") == 2


@pytest.mark.parametrize("path", ["in/a", "in/new", "outside", "new", "/new", "/usr/new", "/dev/n"])
async def test_a_write_outside_the_lease_fails(run, root, path):
    before = files(root)
    lease = {"fs.read": [f"{root}/in/**"], "fs.write": [f"{root}/out/**"]}
    done = await run(f"echo x > {path}", lease, cwd=root)
    assert "Read-only file system" in done.stderr
    assert files(root) == before


async def test_a_written_directory_may_lie_in_one_that_is_read(run, root):
    lease = {"fs.read": [f"{root}/in/**"], "fs.write": [f"{root}/in/deep/**"]}
    done = await run("cat a > deep/b; rm a", lease, cwd=root / "in")
    assert (done.returncode, (root / "in/deep/b").read_text()) == (1, "in/a\n")


async def test_single_files_are_mounted_and_missing_ones_made_for_a_write(run, root):
    lease = {
        "fs.read": [f"{root}/in/a", f"{root}/missing/**"],
        "fs.write": [f"{root}/out/r.txt", f"{root}/new/deep/**"],
    }
    done = await run("ls in out; cat in/a > out/r.txt; cp in/a new/deep", lease, cwd=root)
    assert done.stdout.split() == ["in:", "a", "out:", "r.txt"]
    assert (root / "out/r.txt").read_text() == (root / "new/deep/a").read_text() == "in/a\n"
    assert not (root / "missing").exists()


async def test_a_missing_path_that_may_be_a_directory_is_not_made_a_file(run, root):
    with pytest.raises(arcp.InvalidRequest, match="may be meant as a directory"):
        await run("true", {"fs.write": [f"{root}/new/"]})
    assert not (root / "new").exists()


async def test_a_path_is_text_whatever_it_holds(run, tmp_path):
    odd = tmp_path / "--bind a 'b' $c\né"
    done = await run("echo x > f; pwd", {"fs.write": [f"{odd}/**"]}, cwd=odd)
    assert (done.stdout, (odd / "f").read_text()) == (f"{odd}\n", "x\n")


async def test_scratch_space_is_the_programs_own(run):
    script = 'set -C; pwd; > "$HOME/a"; > "$TMPDIR/b"; > /var/tmp/c; > /dev/shm/d; ls [a-c]'
    for _ in range(2):
        done = await run(script)
        assert (done.returncode, done.stdout.split()) == (0, ["/tmp", "a", "b", "c"])


@pytest.mark.parametrize("pattern", ["in/*", "in/**/*.py", "*/a", "in", "in/", "i*/**"])
@pytest.mark.parametrize("namespace", ["fs.read", "fs.write"])
async def test_a_pattern_that_cannot_be_mounted_is_refused_by_name(run, root, namespace, pattern):
    with pytest.raises(arcp.InvalidRequest, match="cannot mount") as raised:
        await run("true", {namespace: [f"{root}/{pattern}"]})
    name = f"{root}/{pattern}".rstrip("/")
    assert name in raised.value.message
    assert raised.value.details == {"namespace": namespace, "pattern": name}


async def test_a_pattern_within_a_mount_needs_none_unless_it_grants_more(run, root):
    lease = {"fs.read": [f"{root}/in/*.py", f"{root}/in"], "fs.write": [f"{root}/in/**"]}
    assert (await run(f"cat {root}/in/a", lease)).stdout == "in/a\n"
    with pytest.raises(arcp.InvalidRequest, match=r"fs\.write"):
        await run("true", {"fs.read": [f"{root}/in/**"], "fs.write": [f"{root}/in/*.py"]})


async def test_too_many_mounts_are_refused_and_none_is_made(run, tmp_path):
    with pytest.raises(arcp.InvalidRequest, match=r"257 paths.*at most 256"):
        await run("true", {"fs.write": [f"{tmp_path}/{n}.txt" for n in range(257)]})
    assert not files(tmp_path)


@pytest.mark.parametrize("pattern", ["**", "/**", "/proc/**", "/dev/zero", "/sys/kernel/**"])
async def test_a_lease_on_the_kernels_files_is_refused(run, pattern):
    with pytest.raises(arcp.PermissionDenied, match="/proc, /dev or /sys"):
        await run("true", {"fs.read": [pattern]})


async def test_a_socket_is_no_file_to_lease(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listening:
        listening.bind("s")
        with pytest.raises(arcp.InvalidRequest, match="not a regular file"):
            await run("true", {"fs.read": [f"{tmp_path}/s"]})


@pytest.mark.parametrize(
    "path",
    ["/usr/lib", "/etc", sys.prefix, Path(sys.executable).parent, Path(arcp.__file__).parent],
)
async def test_a_lease_that_could_change_the_runtimes_code_is_refused(run, path):
    with pytest.raises(arcp.PermissionDenied, match="code that the runtime runs"):
        await run("true", {"fs.write": [f"{path}/**"]})


async def test_so_is_one_on_where_it_looks_for_modules_and_programs(run, root, monkeypatch):
    monkeypatch.syspath_prepend(root / "in/deep")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{root}/out")
    for name in ("in", "out"):
        with pytest.raises(arcp.PermissionDenied, match=f"runtime runs: {root}/{name}.* on its"):
            await run("true", {"fs.write": [f"{root}/{name}/**"]})
    assert (await run("true", {"fs.write": [f"{root}/in/deep/work/**"]})).returncode == 0


@pytest.mark.parametrize(
    "path", ["helpers.py", "json.py", "json/**", "loaded/**", "in/**", "in/m.py"]
)
async def test_and_one_on_what_it_could_import_later(run, root, monkeypatch, path):
    monkeypatch.syspath_prepend(root)
    monkeypatch.setitem(sys.modules, "loaded", pytest)
    (root / "in/__init__.py").touch()
    with pytest.raises(arcp.PermissionDenied, match=f"could import from {root}"):
        await run("true", {"fs.write": [f"{root}/{path}"]})
    assert (await run("true", {"fs.write": [f"{root}/in/deep/**"]})).returncode == 0


@pytest.mark.parametrize("swapped", ["in", "in/deep"])
@pytest.mark.parametrize("namespace", ["fs.read", "fs.write"])
async def test_a_link_swapped_in_after_the_grant_is_refused(bubblewrap, root, namespace, swapped):
    runtime = arcp.Runtime()
    (root / "out/deep").mkdir()

    @runtime.agent
    async def it(_, ctx):
        (root / swapped).rename(root / "gone")
        (root / swapped).symlink_to(root / "out")
        await ctx.run(["true"])

    async with runtime.connect() as session:
        with pytest.raises(arcp.PermissionDenied, match="became a link"):
            await soon(session.invoke("it", lease={namespace: [f"{root}/in/deep/**"]}))


async def test_no_descriptor_leads_out_of_the_sandbox(run, root):
    inherited = os.open(root, os.O_RDONLY)
    os.set_inheritable(inherited, True)
    try:
        done = await run("ls -l /proc/[0-9]*/fd/", {"fs.read": [f"{root}/in/**"]})
    finally:
        os.close(inherited)
    assert " 0 -> " in done.stdout
    assert str(root) not in done.stdout


@pytest.mark.parametrize("place", ["jobs.db", "state/.arcp/jobs.db"])
@pytest.mark.parametrize("namespace", ["fs.read", "fs.write"])
async def test_the_store_is_hidden_inside_the_lease(bubblewrap, tmp_path, namespace, place):
    store = tmp_path / place
    script = f"""
        mv state moved; mv state/.arcp state/moved; ln {place} linked; mv {place} renamed
        for suffix in '' -wal -shm -lock -journal; do echo x >> {place}$suffix; done
        grep -rl -e SQLite -e needle .
    """
    for _ in range(2):  # It must open again, too.
        runtime = arcp.Runtime(store=f"sqlite:///{store}")
        runtime.command("it", ["sh", "-c", script + "true"], cwd=tmp_path, sandbox=True)
        async with runtime.connect() as session:
            call = session.invoke("it", "needle", lease={namespace: [f"{tmp_path}/**"]})
            assert await soon(call) == ""
        assert store.read_bytes().startswith(b"SQLite")
        journal = Path(f"{store}-journal")
        assert not journal.exists() or not journal.read_bytes()


def test_postgresql_is_reached_through_sockets_and_a_password_file(tmp_path):
    found = whereabouts.files_of(f"postgresql:///db?host={tmp_path}&port=7&passfile={tmp_path}/p")
    assert {f"{tmp_path}/.s.PGSQL.7", f"{tmp_path}/p", "/tmp/.s.PGSQL.7"} <= set(found)


async def test_a_directory_that_has_only_the_store_looks_empty(run, tmp_path):
    settings = {"store": f"sqlite:///{tmp_path}/.arcp/jobs.db"}
    script = "ls -A .arcp; touch a; git init -q; git add -A; git commit -qm a; git ls-files"
    done = await run(script, {"fs.write": [f"{tmp_path}/**"]}, cwd=tmp_path, settings=settings)
    assert (done.stdout, done.stderr) == ("a\n", "")


async def test_read_adds_to_the_lease(run, root):
    sandbox = arcp.Sandbox(read=[root / "in", f"{root}/out/**"])
    done = await run("cat in/a out/c outside; touch in/new", cwd=root, sandbox=sandbox)
    assert (done.stdout, done.stderr.count("\n")) == ("in/a\nout/c\n", 2)


async def test_read_stays_read_only_inside_a_written_directory(run, root):
    script = "echo x > in/deep/b; mv in/deep in/moved; mv in moved; echo x > in/a"
    sandbox = arcp.Sandbox(read=root / "in/deep")
    await run(script, {"fs.write": [f"{root}/**"]}, cwd=root, sandbox=sandbox)
    assert [(root / name).read_text() for name in ("in/deep/b", "in/a")] == ["in/deep/b\n", "x\n"]


async def test_read_follows_a_link_only_where_no_job_can_write(run, root, monkeypatch):
    (root / "current").symlink_to("in")
    sandbox = arcp.Sandbox(read=root / "current")
    with pytest.raises(arcp.InternalError, match=f"could have made the link {root}/current"):
        await run("true", sandbox=sandbox)
    monkeypatch.syspath_prepend(root)
    assert (await run("cat current/a", cwd=root, sandbox=sandbox)).stdout == "in/a\n"


@pytest.mark.parametrize("namespace", ["fs.read", "fs.write"])
async def test_a_program_cannot_widen_its_policy_with_a_link(run, root, caplog, namespace):
    cap = {"fs.write": [f"{root}/in/**"]}
    cap[namespace] = [*cap.get(namespace, ()), f"{root}/in/deep/**"]
    settings = {"policy": arcp.Policy(lease=cap)}
    await run("rm -r deep; ln -s ../out deep", cap, cwd=root / "in", settings=settings)
    asked = {namespace: [f"{root}/out/**"]}
    assert (await run(["cat", root / "out/c"], asked, settings=settings)).stdout == ""
    assert f"grants nothing through the link {root}/in/deep" in caplog.text
    settings = {"policy": arcp.Policy(lease={namespace: [f"{root}/in/deep/**"]})}
    assert (await run(["cat", root / "out/c"], asked, settings=settings)).stdout == "out/c\n"


async def test_an_artifact_follows_no_link_of_a_programs_out_of_the_lease(bubblewrap, root):
    runtime = arcp.Runtime()

    @runtime.agent
    async def it(_, ctx):
        await ctx.run(["ln", "-s", "../outside", "report"], cwd=root / "out")
        ref = await ctx.put_artifact(root / "out/c")
        with pytest.raises(arcp.PermissionDenied):
            await ctx.put_artifact(root / "out/report")
        with pytest.raises(arcp.PermissionDenied):
            await ctx.save_artifact(ref, root / "out/report")

    async with runtime.connect() as session:
        await soon(session.invoke("it", lease={"fs.write": [f"{root}/out/**"]}))


async def test_what_a_program_leaves_neither_blocks_an_artifact_nor_leads_to_the_store(
    bubblewrap, tmp_path
):
    runtime = arcp.Runtime(store=f"sqlite:///{tmp_path}/.arcp/jobs.db")

    @runtime.agent
    async def it(_, ctx):
        script = "echo x > a.1; ln -s a.1 a; mkfifo pipe; ln -s .arcp/jobs.db-wal wal"
        await ctx.run(["sh", "-c", script], cwd=tmp_path)
        ref = await ctx.put_artifact(tmp_path / "a")
        with pytest.raises(OSError, match="Not a file"):
            await ctx.put_artifact(tmp_path / "pipe")
        await ctx.save_artifact(ref, tmp_path / "pipe")
        with pytest.raises(arcp.PermissionDenied, match="store"):
            await ctx.put_artifact(tmp_path / "wal")
        with pytest.raises(arcp.PermissionDenied, match="store"):
            await ctx.fs.write_text(tmp_path / "wal", "")

    async with runtime.connect() as session:
        await soon(session.invoke("it", lease={"fs.write": [f"{tmp_path}/**"]}))
    assert (tmp_path / "pipe").read_text() == "x\n"


async def test_an_artifact_still_goes_to_a_stream_under_a_lease_on_everything():
    runtime, (reading, writing) = arcp.Runtime(), os.pipe()

    @runtime.agent
    async def it(_, ctx):
        await ctx.save_artifact(await ctx.put_artifact(b"x"), f"/dev/fd/{writing}")

    with open(reading, "rb") as stream:
        with open(writing, "wb"):
            async with runtime.connect() as session:
                await soon(session.invoke("it", lease={"fs.write": ["/**"]}))
        assert stream.read() == b"x"


async def test_the_runtimes_own_python_runs_with_its_packages(run):
    script = (
        "import arcp, getpass, msgspec, multiprocessing, socket, ssl\n"
        "multiprocessing.Lock(); getpass.getuser(); socket.gethostbyname('localhost')"
    )
    done = await run([sys.executable, "-c", script], cwd=Path(arcp.__file__).parents[1])
    assert (done.returncode, done.stderr) == (0, "")


def test_an_app_under_usr_is_not_part_of_the_system():
    assert "/usr/app" in system.covered("/usr/app")
    assert "/usr/local/app" in system.covered("/usr/local/app")
    for standard in ("/usr", "/usr/bin", "/usr/local", "/usr/local/lib"):
        assert standard not in system.covered(standard)


async def test_a_working_directory_outside_the_lease_is_refused(run, root):
    with pytest.raises(arcp.PermissionDenied, match=f"{root}/out is outside the sandbox"):
        await run("true", {"fs.read": [f"{root}/in/**"]}, cwd=root / "out")


@pytest.mark.parametrize("sandbox", [True, False])
async def test_the_working_directory_may_depend_on_the_input(bubblewrap, root, sandbox):
    def where(name: str) -> Path:
        return root / name

    runtime = arcp.Runtime()
    runtime.command("ls", ["ls"], cwd=where, sandbox=sandbox)
    async with runtime.connect() as session:
        calls = [
            session.invoke("ls", one, lease={"fs.read": [f"{root}/**"]}) for one in ("in", "out")
        ]
        assert await soon(asyncio.gather(*calls)) == ["a\ndeep\n", "c\n"]
        with pytest.raises(arcp.InvalidRequest, match="str"):
            await session.submit("ls", 1)


async def test_a_cwd_function_must_give_a_path():
    runtime = arcp.Runtime()
    runtime.command("ls", ["ls"], cwd=lambda where: where)
    async with runtime.connect() as session:
        with pytest.raises(arcp.InvalidRequest, match="the cwd of ls must be a path, not None"):
            await soon(session.invoke("ls"))


async def test_a_leased_working_directory_that_is_missing_is_called_so(run, root):
    with pytest.raises(arcp.InternalError, match=f"its cwd does not exist: {root}/none"):
        await run("true", {"fs.read": [f"{root}/none/**"]}, cwd=root / "none")
