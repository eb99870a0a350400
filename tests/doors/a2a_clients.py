"""The official A2A client, and what it has been told of a task."""

import logging
import uuid

import httpx
import pytest
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.types import (
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskState,
)
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.support.waiting import TIMEOUT, collect, soon

BINDINGS = ["JSONRPC 1.0", "HTTP+JSON 1.0", "JSONRPC 0.3"]


def state(task):
    return TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def data(value):
    return ParseDict({"data": value}, Part())


def plain(part):
    return MessageToDict(part.data) if part.HasField("data") else part.text


def told(task):
    return [plain(part) for part in task.status.message.parts]


def artifact(task, name):
    (found,) = (one for one in task.artifacts if one.name == name)
    return found


def text(task, name="text"):
    return "".join(part.text for part in artifact(task, name).parts)


def result(task):
    (part,) = artifact(task, "result").parts
    return plain(part)


def fold(updates, task=None):
    """The task as a client makes it of a stream."""
    task = task or Task()
    for one in updates:
        if one.HasField("task"):
            task.CopyFrom(one.task)
        elif one.HasField("status_update"):
            task.status.CopyFrom(one.status_update.status)
        else:
            new = one.artifact_update.artifact
            old = [it for it in task.artifacts if it.artifact_id == new.artifact_id]
            if one.artifact_update.append:
                old[0].parts.extend(new.parts)
            else:
                (old[0] if old else task.artifacts.add()).CopyFrom(new)
    return task


def request(*parts, to=None, id=None, context=None, metadata=None, wait=True):
    parts = [Part(text=one) if isinstance(one, str) else one for one in parts]
    message = Message(message_id=id or uuid.uuid4().hex, role=Role.ROLE_USER, parts=parts)
    message.task_id, message.context_id = to.id if to else "", context or ""
    if metadata:
        message.metadata.update(metadata)
    made = SendMessageRequest(message=message)
    made.configuration.return_immediately = not wait
    return made


class Peer:
    def __init__(self, http, url, card, binding):
        self.http, self.url, self.card = http, url, card
        name, version = binding.split()
        offered = type(card)()
        offered.CopyFrom(card)
        del offered.supported_interfaces[:]
        for one in card.supported_interfaces:
            if (one.protocol_binding, one.protocol_version) == (name, version):
                offered.supported_interfaces.append(one)
        options = {"httpx_client": http, "supported_protocol_bindings": [name]}
        self.client = ClientFactory(ClientConfig(streaming=False, **options)).create(offered)
        self.streaming = ClientFactory(ClientConfig(**options)).create(offered)

    async def send(self, *parts, **options):
        return fold(await collect(self.client.send_message(request(*parts, **options))))

    async def stream(self, *parts, **options):
        return await collect(self.streaming.send_message(request(*parts, **options)))

    async def get(self, task, **options):
        return await soon(self.client.get_task(GetTaskRequest(id=task.id, **options)))

    def subscribe(self, task):
        return self.streaming.subscribe(SubscribeToTaskRequest(id=task.id))

    async def post(self, body, path=""):
        """The bytes as they are."""
        return await self.http.post(self.url + path, content=body, headers={"A2A-Version": "1.0"})


@pytest.fixture
def reach(stack, caplog):
    """`await reach(served, agent)`. The test fails if the runtime or the SDK logs a traceback."""

    async def open(served, agent, token=None, binding=BINDINGS[0], card=None):
        http = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=TIMEOUT,
            limits=httpx.Limits(max_keepalive_connections=0),  # A restart closes them.
            verify=False,  # Loading the certificates is slow.
            trust_env=False,
        )
        await stack.enter_async_context(http)
        url = f"{served.root}a2a/{agent}"
        return Peer(http, url, card or await A2ACardResolver(http, url).get_agent_card(), binding)

    yield open
    loud = [one for one in caplog.get_records("call") if one.levelno >= logging.WARNING]
    assert not [one for one in loud if one.exc_info or one.name.startswith("a2a.server")]
