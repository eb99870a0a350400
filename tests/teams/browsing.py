"""The requests of the web console, which the Python client has no calls for."""

from arcp.wire import features


class Refused(Exception):
    def __init__(self, failure):
        super().__init__(f"{failure['code']}: {failure['message']}")


class Browser:
    def __init__(self, raw):
        self.raw = raw

    @classmethod
    async def open(cls, company, name="alice", *, without=(), frame_size=None):
        raw = await company.raw()
        offered = {"features": [one for one in features.ALL if one not in without]}
        await raw.hello(name, capabilities=offered | {"max_frame_size": frame_size})
        return cls(raw)

    async def ask(self, type, reply, payload, **envelope):
        id = await self.raw.send(type, payload, **envelope)
        frame = await self.raw.expect(reply, "session.error")
        assert frame["payload"].pop("request_id") == id
        if frame["type"] == "session.error":
            raise Refused(frame["payload"])
        return frame["payload"]

    async def _ask_ours(self, type, reply, payload, **envelope):
        return await self.ask(features.VENDOR + type, features.VENDOR + reply, payload, **envelope)

    async def log(self, job, **fields):
        return await self._ask_ours("read_log", "log_page", fields, job_id=job.id)

    async def steps(self, job, **fields):
        return await self._ask_ours("list_steps", "steps", fields, job_id=job.id)

    async def agent(self, agent):
        return await self._ask_ours("describe_agent", "agent", {"agent": agent})

    async def artifact(self, id, **fields):
        return await self._ask_ours("artifact.fetch", "artifact.data", {"artifact_id": id} | fields)

    async def jobs(self, previews=False, **filter):
        payload = {"filter": filter, "previews": previews}
        return (await self.ask("session.list_jobs", "session.jobs", payload))["jobs"]

    async def entry(self, job, **options):
        (entry,) = await self.jobs(job_id=job.id, **options)
        return entry
