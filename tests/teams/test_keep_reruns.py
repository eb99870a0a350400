"""A new job with the same request."""

import pytest

import arcp
from arcp import Policy
from arcp.runtime.rules import inputs
from arcp.wire import messages as m
from tests.cluster.fleet import Fleet
from tests.durable.deployment import DELEGATES, forever
from tests.support.waiting import soon
from tests.teams import company as companies
from tests.teams.keeping import MIB, echo, ended, settled

company, small_company = companies.company, companies.small_company


async def spec_of(company, job):
    return (await company.node.store.jobs.get(job.id)).spec


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_a_rerun_has_the_same_request(company, dialect):
    await company.start(echo)
    session = await company.connect(dialect=dialect)
    first = await session.submit(
        "echo",
        {"n": 1},
        lease={"tool.call": ["a"]},
        budget="USD:2",
        expires_in=500,
        max_runtime=70,
        ttl=9000,
        priority=3,
        labels={"team": "red"},
        idempotency_key="once",
        delay=10,
    )
    company.clock.advance(11)
    await ended(first)
    company.clock.advance(1000)
    again = await soon(first.rerun())
    assert await soon(again.result()) == {"n": 1}
    assert (again.id != first.id, again.lease) == (True, first.lease)
    spec = await spec_of(company, again)
    assert (spec.max_runtime, spec.ttl, spec.priority, spec.start_at) == (70, 9000, 3, None)
    assert spec.lease_deadline == pytest.approx(company.clock.now() + 500, abs=0.1)
    info = await again.info()
    assert (info.rerun_of, info.labels) == (first.id, {"team": "red"})


async def test_a_large_input_is_copied(company):
    await company.start(echo)
    first = await ended(await company.submit(echo, "x" * (MIB + 5)))
    again = await soon(first.rerun())
    await soon(first.delete())
    assert await soon(again.result()) == await soon(again.input()) == "x" * (MIB + 5)
    await settled(company)


async def test_it_asks_as_the_first_did_under_the_policy_of_today(small_company):
    policies = small_company.policies
    policies["alice"] = Policy(lease={"tool.call": ["a"]}, budget="USD:1", max_runtime=5)
    await small_company.start(echo)
    lease = {"tool.call": ["a", "b"], "net.fetch": ["https://me:hunter2@example.com/**"]}
    asking = await small_company.submit(echo, lease=lease, budget="USD:9", max_runtime=60)
    silent = await small_company.submit(echo)
    assert asking.lease == {"tool.call": ["a"], "cost.budget": ["USD:1"]}
    assert "hunter2" not in repr(await spec_of(small_company, asking))

    policies["alice"] = Policy(lease={"tool.call": ["b"], "net.fetch": ["https://example.com/**"]})
    asking, silent = [
        await (await small_company.handle("alice", job)).rerun() for job in (asking, silent)
    ]
    assert asking.lease == {
        "tool.call": ["b"],
        "net.fetch": ["https://example.com/**"],
        "cost.budget": ["USD:9"],
    }
    assert silent.lease == {}
    assert (await spec_of(small_company, asking)).max_runtime == 60
    assert (await spec_of(small_company, silent)).max_runtime is None

    policies["alice"] = Policy(agents=["other"])
    with pytest.raises(arcp.PermissionDenied, match="run echo"):
        await (await small_company.handle("alice", silent)).rerun()


async def test_a_bare_name_takes_the_default_of_today(small_company):
    await small_company.start((echo, {"version": "1"}))
    bare, pinned = await small_company.submit("echo"), await small_company.submit("echo@1")
    await small_company.deploy((echo, {"version": "1"}), (echo, {"version": "2", "default": True}))
    assert [(await soon(job.rerun())).agent for job in (bare, pinned)] == ["echo@2", "echo@1"]
    await small_company.deploy((echo, {"version": "2"}))
    with pytest.raises(arcp.AgentVersionNotAvailable):
        await soon(pinned.rerun())


async def test_its_key_finds_it_after_the_first_job_has_gone(company):
    await company.start(echo)
    first, other = [await ended(await company.submit(echo, 1)) for _ in range(2)]
    again = await first.rerun(idempotency_key="again")
    await first.delete()
    assert (await soon(first.rerun(idempotency_key="again"))).id == again.id
    with pytest.raises(arcp.DuplicateKey):
        await soon(other.rerun(idempotency_key="again"))
    with pytest.raises(arcp.JobExpired):
        await soon(first.rerun())


async def test_only_the_owner_may(small_company):
    await small_company.start(echo)
    job = await ended(await small_company.submit(echo))
    theirs = await small_company.handle("operator", job)
    for ask in (theirs.rerun, theirs.delete):
        with pytest.raises(arcp.PermissionDenied, match="only its owner"):
            await soon(ask())


async def test_it_pins_the_artifacts_of_its_input(small_company):
    async def hold(input):
        await forever()

    await small_company.start(hold)
    ref = await small_company.session.put_artifact(b"data", ttl=10)
    first = await small_company.submit(hold, ref)
    await first.rerun()
    await first.cancel()
    small_company.clock.advance(60)
    await small_company.node.sweep()
    assert await small_company.session.fetch_artifact(ref) == b"data"


async def test_a_child_is_rerun_as_a_root_and_never_by_its_parent(small_company):
    async def parent(input, ctx):
        child = await ctx.delegate("echo", 5)
        await child
        with pytest.raises(arcp.PermissionDenied, match=r"ctx\.delegate"):
            await child.rerun()
        return child.id

    await small_company.start(parent, echo)
    job = await small_company.submit(parent, lease=DELEGATES, priority=2, expires_in=60)
    child = await small_company.session.subscribe(await soon(job.result()))
    again = await soon(child.rerun())
    assert await soon(again.result()) == 5
    spec = await spec_of(small_company, again)
    assert (spec.parent_id, spec.depth, spec.priority, spec.lease_deadline) == (None, 0, 0, None)


async def test_any_node_reads_reruns_and_deletes(serve, stack, postgres_store):
    fleet = Fleet(serve, stack, postgres_store)
    worker, gateway = await fleet.worker(), await fleet.gateway()
    first = await ended(await (await worker.connect()).submit("echo", "x" * 2 * MIB))
    far = await (await gateway.connect()).subscribe(first.id)
    assert await soon(far.input()) == "x" * 2 * MIB
    assert await soon((await far.rerun()).result()) == await first
    await soon(far.delete())
    with pytest.raises(arcp.JobExpired):
        await soon(first.info())


def test_labels_and_a_start_count_in_a_fingerprint_only_when_given():
    def of(**fields):
        return inputs.fingerprint(m.Submit("echo", **fields), 1).hex()

    assert of() == of(labels={}) == "94783a4ee9bf8a149ccecd0f07c3fc87"  # Release 0.1.0 gave this.
    given = [{}, {"labels": {"a": "b"}}, {"labels": {"a": "c"}}, {"delay_sec": 1.0}]
    given.append({"start_at": "2030-01-01T00:00:00Z"})
    assert len({of(**fields) for fields in given}) == len(given)


async def test_an_input_whose_upload_has_expired_is_refused_by_its_name(company):
    await company.start(echo)
    ref = await company.session.put_artifact(b"data", ttl=10)
    first = await ended(await company.submit(echo, ref))
    company.clock.advance(60)
    with pytest.raises(arcp.ArtifactNotFound, match=ref.uri.rpartition("/")[2]):
        await soon(first.rerun())
