"""Driver for the `arcp` package's client."""

import asyncio

from driver_loop import serve

import arcp


class Driver:
    def __init__(self):
        self.session = None
        self.jobs = {}

    async def name(self):
        return f"arcp {arcp.__version__}"

    async def connect(self, token, dialect, reconnect, url=None, command=None):
        if url:
            opening = arcp.connect(url, token=token, dialect=dialect, reconnect=reconnect and 30)
        else:
            opening = arcp.spawn(command, token=token, dialect=dialect)
        self.session = await opening

    async def submit(self, agent, input, lease=None):
        job = await self.session.submit(agent, input, lease=lease)
        self.jobs[job.id] = job
        return job.id

    async def result(self, job_id):
        value = await self.jobs[job_id].result()
        return value.decode() if isinstance(value, bytes) else value

    async def logs(self, job_id):
        return [event.message async for event in self.jobs[job_id].events() if event.kind == "log"]

    async def cancel(self, job_id):
        await self.jobs[job_id].cancel()

    async def list(self):
        return [job.id async for job in self.session.jobs()]

    async def subscribe(self, job_id):
        self.jobs[job_id] = await self.session.subscribe(job_id)

    async def put_artifact(self, text):
        return (await self.session.put_artifact(text.encode(), content_type="text/plain")).uri

    async def fetch_artifact(self, artifact_id):
        return (await self.session.fetch_artifact(artifact_id)).decode()

    async def close(self):
        session, self.session = self.session, None
        if session:
            await session.close()


if __name__ == "__main__":
    asyncio.run(serve(Driver()))
