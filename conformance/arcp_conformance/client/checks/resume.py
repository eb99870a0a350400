"""Clients that resume by themselves lose no event and repeat none."""

from arcp_conformance.check import Level, require, same
from arcp_conformance.client.script import Script
from arcp_conformance.client.target import Stage, check
from arcp_conformance.frames import FEATURES, timestamp


async def _resumes_from_two(stage: Stage, old: Script, job_id: str) -> None:
    new = Script(await stage.arrival("the client to connect again"))
    new.id, new.event_seq = old.id, 2
    new.hello = await new.wire.take_type("session.hello", "session.resume")
    block = "payload.resume" if new.hello.type == "session.hello" else "payload"
    new.hello.has(f"{block}.last_event_seq", 2)
    presented = new.hello.get(f"{block}.resume_token") == old.resume_token
    require(presented, "the welcome's resume token", "another")
    await new.welcome(FEATURES)
    await new.log(job_id, "3", "4")
    await new.succeed(job_id, {"a": 1})
    same("the log messages", await stage.logs(job_id), ["1", "2", "3", "4"])
    same("the result", await stage.result(job_id), {"a": 1})


@check("client.resume", Level.SHOULD, "v1.1 §6.3", "v1.1 §7.7")
async def _(stage: Stage) -> None:
    """After a drop the client resumes from its last event, and the job carries on"""
    script = await stage.session("heartbeat", reconnect=True)
    job_id = await stage.job(script)
    await script.log(job_id, "1", "2")
    await script.send("session.ping", {"nonce": "read-so-far", "sent_at": timestamp()})
    await script.wire.take_type("session.pong")
    script.wire.cut()
    await _resumes_from_two(stage, script, job_id)


@check("client.gap", Level.SHOULD, "v1.1 §8.3")
async def _(stage: Stage) -> None:
    """A gap in event_seq makes the client resume from before it"""
    script = await stage.session(reconnect=True)
    job_id = await stage.job(script)
    await script.log(job_id, "1", "2")
    script.event_seq += 1
    await script.log(job_id, "4")
    await _resumes_from_two(stage, script, job_id)
