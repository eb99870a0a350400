"""Driver for the official Python SDK's client. Run it with that SDK's interpreter."""

import asyncio
from importlib.metadata import version

from driver_loop import Unsupported, serve

from arcp import V1_1_FEATURES, ClientInfo, StdioTransport, WebSocketTransport
from arcp.client import ARCPClient

SDK = "agentruntimecontrolprotocol"
FEATURES = (*V1_1_FEATURES, "model.use", "provisioned_credentials")


class Driver:
    def __init__(self):
        self.client = None
        self.handles = {}

    async def name(self):
        return f"{SDK} {version(SDK)}"

    async def connect(self, token, dialect, reconnect, url=None, command=None):
        if dialect != "v1" or reconnect:  # it resumes only when its caller tells it to
            raise Unsupported
        if url:
            transport = await WebSocketTransport.connect(url)
        else:
            pipe = asyncio.subprocess.PIPE
            child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
            transport = await StdioTransport.from_process_pipes(child)
        info = ClientInfo(name=SDK, version=version(SDK))
        self.client = ARCPClient(client=info, token=token, features=FEATURES)
        await self.client.connect(transport)

    async def submit(self, agent, input, lease=None):
        handle = await self.client.submit(agent=agent, input=input, lease_request=lease)
        self.handles[handle.job_id] = handle
        return handle.job_id

    async def result(self, job_id):
        end = await self.handles[job_id].done
        return (
            (await self.handles[job_id].collect_chunks()).decode() if end.result_id else end.result
        )

    async def logs(self, job_id):
        events = self.handles[job_id].events()
        return [event["body"]["message"] async for event in events if event["kind"] == "log"]

    async def cancel(self, job_id):
        await self.client.cancel_job(job_id)

    async def list(self):
        return [job.job_id for job in (await self.client.list_jobs()).jobs]

    async def subscribe(self, job_id):
        self.handles[job_id] = (await self.client.subscribe(job_id)).handle

    async def close(self):
        client, self.client = self.client, None
        if client:
            await client.close()


if __name__ == "__main__":
    asyncio.run(serve(Driver()))
