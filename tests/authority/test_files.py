import os

import pytest

import arcp
from arcp import events
from arcp.runtime.agents import files


@pytest.fixture
def root(tmp_path):
    for name in ("data/a.txt", "data/sub/b.txt", "data/sub/c.py", "data-old/x", "outside/b.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "data/to-file").symlink_to(tmp_path / "outside/b.txt")
    (tmp_path / "data/to-directory").symlink_to(tmp_path / "outside")
    (tmp_path / "data/to-nothing").symlink_to(tmp_path / "outside/new")
    (tmp_path / "data/to-inside").symlink_to("a.txt")
    return tmp_path.resolve()


@pytest.fixture
async def held(hold, root):
    return await hold(lease={"fs.read": [f"{root}/data/**"], "fs.write": [f"{root}/data/**"]})


def outside(root):
    return {path: path.read_text() for path in root.glob("[do]*[de]/*")}


@pytest.mark.parametrize(
    "path",
    [
        "data-old/x",
        "data/../outside/b.txt",
        "data/missing/../../outside/b.txt",
        "data//.././outside/b.txt",
        "data/to-file",
        "data/to-directory/b.txt",
        "data/to-directory/../data-old/x",
        "data/to-nothing",
    ],
)
async def test_no_path_leads_out_of_the_lease(held, root, path):
    before = outside(root)
    with pytest.raises(arcp.PermissionDenied):
        await held.ctx.fs.read_text(f"{root}/{path}")
    with pytest.raises(arcp.PermissionDenied):
        await held.ctx.fs.write_text(f"{root}/{path}", "changed")
    assert outside(root) == before and len(before) == 2


@pytest.mark.parametrize("swapped", ["sub", "sub/b.txt"])
@pytest.mark.parametrize("writing", [False, True])
async def test_a_link_swapped_in_after_the_check_is_not_followed(
    held, root, monkeypatch, swapped, writing
):
    real_open = files._open

    def swap_then_open(*arguments):
        (root / "data" / swapped).rename(root / "moved")
        (root / "data" / swapped).symlink_to(root / swapped.replace("sub", "outside"))
        return real_open(*arguments)

    monkeypatch.setattr(files, "_open", swap_then_open)
    path = root / "data/sub/b.txt"
    with pytest.raises(arcp.PermissionDenied, match="became a link"):
        await (held.ctx.fs.write_text(path, "x") if writing else held.ctx.fs.read_text(path))
    assert (root / "outside/b.txt").read_text() == "outside/b.txt"


async def test_files_inside_are_read_and_written_and_logged(held, root):
    fs = held.ctx.fs
    assert await fs.read_text(root / "data/to-inside") == "data/a.txt"
    await fs.write_text(root / "data/new/deep/é.txt", "é")
    await fs.write_bytes(root / "data/a.txt", b"1")
    assert (root / "data/new/deep/é.txt").read_text() == "é"
    assert await fs.read_bytes(root / "data/a.txt") == b"1"
    call, result, *_ = await held.events()
    assert (call.tool, call.args) == ("fs.read", {"target": f"{root}/data/a.txt"})
    assert result.result == {"bytes": 10}


async def test_reading_grants_no_writing_and_no_directory_is_made_outside(hold, root):
    held = await hold(lease={"fs.read": [f"{root}/**"], "fs.write": [f"{root}/missing/out/**"]})
    with pytest.raises(arcp.PermissionDenied):
        await held.ctx.fs.write_text(root / "data/a.txt", "x")
    with pytest.raises(FileNotFoundError):
        await held.ctx.fs.write_text(root / "missing/out/x", "x")
    assert not (root / "missing").exists()


@pytest.mark.parametrize("name", ["missing", "sub", "pipe", "a.txt/below", "loop", "\udcff"])
async def test_what_is_no_readable_file_raises_an_os_error_at_once(held, root, name):
    os.mkfifo(root / "data/pipe")
    (root / "data/loop").symlink_to("loop")
    with pytest.raises(OSError):
        await held.ctx.fs.read_bytes(root / "data" / name)
    (result,) = await held.events(events.ToolResult)
    assert result.error["message"]


async def test_a_path_with_a_null_is_refused(held, root):
    with pytest.raises(arcp.InvalidRequest):
        await held.ctx.fs.read_bytes(f"{root}/data/a.txt\0")


async def test_a_search_lists_only_what_the_lease_can_read(hold, root):
    fs = (await hold(lease={"fs.read": [f"{root}/data/**/*.txt"]})).ctx.fs
    texts = [f"{root}/data/a.txt", f"{root}/data/sub/b.txt"]
    assert await fs.glob(root / "**") == await fs.glob("**/*.txt") == texts
    assert await fs.glob(root / "data/*") == await fs.glob(root / "data/a.txt") == texts[:1]
    for denied in ("outside/*", "data/to-directory/*", "data/../outside/**"):
        with pytest.raises(arcp.PermissionDenied):
            await fs.glob(f"{root}/{denied}")


async def test_a_lease_is_resolved_once_at_acceptance(hold, root, monkeypatch):
    monkeypatch.chdir(root)
    (root / "current").symlink_to("data")
    held = await hold(lease={"fs.read": ["./current/**"]})
    assert held.job.lease == {"fs.read": [f"{root}/data/**"]}
    assert await held.ctx.fs.read_text("current/a.txt") == "data/a.txt"
    (root / "current").unlink()
    (root / "current").symlink_to("outside")
    with pytest.raises(arcp.PermissionDenied):
        await held.ctx.fs.read_text("current/b.txt")
