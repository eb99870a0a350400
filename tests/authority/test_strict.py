"""The rules that a runtime follows only with `strict=True`, and what it does without."""

from contextlib import nullcontext

import pytest

import arcp
from arcp.wire.features import CREDENTIALS
from tests.authority.upstreams import Keys

pytestmark = pytest.mark.parametrize("strict", [False, True])


def refused(strict, error, **options):
    return pytest.raises(error, **options) if strict else nullcontext()


async def test_keys_are_advertised_only_if_a_crash_cannot_lose_them(stage, sqlite_store, strict):
    for store, offered in [("memory", not strict), (sqlite_store, True)]:
        staged = await stage(strict=strict, store=store, credentials=Keys(), secret_key="a secret")
        held = await staged.start()
        assert (CREDENTIALS in staged.session.features) == bool(held.job.credentials) == offered
        assert held.ctx.credentials


async def test_two_jobs_do_not_get_the_same_key(stage, strict, caplog):
    class Fixed(Keys):
        async def issue(self, request):
            return arcp.Credential(id="a", scheme="bearer", value="sk-fixed", endpoint="https://x")

    stage = await stage(strict=strict, credentials=Fixed())
    held = await stage.start()
    await held.ctx.rotate_credential(held.ctx.credentials[0].id)
    assert "same value" not in caplog.text
    with refused(strict, arcp.InternalError, match="same value"):
        await stage.start()
    assert caplog.text.count("same value") == 1 and "sk-fixed" not in caplog.text


async def test_a_currency_that_is_left_out_stops_a_child(stage, strict):
    stage, lease = await stage(strict=strict), {"agent.delegate": ["*"], "model.use": ["*"]}
    parent = await stage.start(lease=lease, budget=["USD:2", "credits:2"])
    for budget in (None, "USD:1"):
        child = await stage.child(parent, lease=lease, budget=budget)
        with refused(strict, arcp.BudgetExhausted):
            child.ctx.authorize("model.use", "a")
    child = await stage.child(parent, lease=lease, budget=["USD:1", "credits:1"])
    child.ctx.authorize("model.use", "a")


async def test_an_expiry_ends_with_z(serve, strict):
    raw = await (await serve(strict=strict)).raw()
    for zone, accepted in [("Z", True), ("+00:00", not strict)]:
        constraints = {"expires_at": f"2999-01-01T00:00:00{zone}"}
        reply = await raw.submit("echo", lease_constraints=constraints)
        assert (reply["type"] == "job.accepted") == accepted


async def test_an_artifacts_path_is_within_the_lease(stage, tmp_path, strict):
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    inside.write_text("a")
    outside.write_text("b")
    lease = {"fs.read": [inside], "fs.write": [inside]}
    ctx = (await (await stage(strict=strict)).start(lease=lease)).ctx
    ref = await ctx.put_artifact(inside)
    await ctx.save_artifact(ref, inside)
    with refused(strict, arcp.PermissionDenied):
        await ctx.put_artifact(outside)
    with refused(strict, arcp.PermissionDenied):
        await ctx.save_artifact(ref, outside)
    assert outside.read_text() == ("b" if strict else "a")


@pytest.mark.parametrize("settings", [{}, {"ttl": 600}, {"resume_window": 86400}], ids=str)
async def test_a_shorter_retention_is_not_silent(serve, sqlite_store, strict, settings, caplog):
    await serve(strict=strict, store=sqlite_store, **settings)
    assert ("deleted 600 s after" in caplog.text) == (strict and not settings)


async def test_a_currency_that_the_parent_lacks_is_named_as_the_cause(stage, strict):
    stage = await stage(strict=strict)
    parent = await stage.start(lease={"agent.delegate": ["*"]}, budget="USD:1")
    with pytest.raises(arcp.LeaseSubsetViolation, match="the parent has no EUR budget"):
        await stage.child(parent, budget="EUR:0")
