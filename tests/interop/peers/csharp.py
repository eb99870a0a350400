"""Models of the official C# SDK (1.0.0). They import nothing of ours."""

from tests.interop.peers.clients import ModelClient
from tests.interop.peers.frames import FEATURES, now, ulid
from tests.interop.peers.runtimes import GoRuntime, Refusal, TypeScriptRuntime


def stamp():
    return now(7).replace("Z", "+00:00")


class CSharpClient(ModelClient):
    """It has TypeScript's ids, but no `job.error` answers a submit, and it needs each job's id."""

    result_field = "result"
    max_size = None
    features = FEATURES

    def new_id(self):
        return f"msg_{ulid()}"

    async def send(self, type, payload, id=None, **envelope):
        await super().send(type, payload, id, timestamp=stamp(), **envelope)

    def check(self, frame, payload):
        self.check_budget(payload)
        assert "job_id" in frame or not frame["type"].startswith("job.")

    def accepted(self, frame):
        assert "delegate_id" not in frame["payload"], "a child would answer a submit"
        return self.answered("job.submit")

    def unknown_job_ended(self, frame):
        return None

    def session_error(self, error):
        spared = ("session.hello", "job.subscribe")
        for call in (*self.waiting, *self.jobs.values()):
            if call.type not in spared:
                call.end = error
        self.waiting, self.jobs = [call for call in self.waiting if call.type in spared], {}


class CSharpRuntime(GoRuntime):
    """It has TypeScript's ids and tokens. Its jobs go on across a drop, and it never resumes."""

    new_id = TypeScriptRuntime.new_id
    new_token = TypeScriptRuntime.new_token

    def send(self, session, type, payload, **envelope):
        super().send(session, type, payload, timestamp=stamp(), **envelope)

    def greet(self, session, hello):
        return super().greet(session, hello | {"resume": None})

    def on_job_cancel(self, session, frame, cancel):
        if "job_id" not in cancel:
            raise Refusal("INVALID_REQUEST", "Malformed ARCP envelope")
        super().on_job_cancel(session, frame, cancel)
