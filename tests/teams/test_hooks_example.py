import asyncio
import hmac
import json
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from arcp import events
from arcp.testing import Harness
from tests.support.serving import ROOT
from tests.support.waiting import soon

EXAMPLE = str(ROOT / "examples" / "webhook.py")


class Receiver(BaseHTTPRequestHandler):
    """It takes each signed post once. Its first answers are failures, though it took the post."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        id, sent_at = self.headers["Webhook-Id"], self.headers["Webhook-Timestamp"]
        signature = hmac.digest(b"secret", f"{id}.{sent_at}.".encode() + body, "sha256")
        if self.headers["Webhook-Signature"] == f"sha256={signature.hex()}":
            self.server.taken.setdefault(id, json.loads(body))
        self.server.posts += 1
        self.send_response(503 if self.server.posts <= self.server.failures else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.taken, server.posts, server.failures = {}, 0, 0
        monkeypatch.setenv("WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/hidden-path")
        monkeypatch.setenv("WEBHOOK_SECRET", "secret")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


async def test_the_webhook_gets_the_question_and_the_end_though_it_fails_at_first(receiver, caplog):
    receiver.failures = 2
    async with Harness() as harness:
        session = await harness.connect(runpy.run_path(EXAMPLE)["runtime"], principal="ann")
        job = await session.submit("refund", 40, labels={"shop": "north"})
        asked = await harness.wait_for(job, events.InputRequired)
        await harness.advance(10)
        await job.answer(asked.request_id, True)
        assert await soon(job.result()) == "refunded"
        await harness.advance(10)
    about = {"job": job.id, "agent": "refund@1", "principal": "ann", "labels": {"shop": "north"}}
    question = {"request_id": asked.request_id, "prompt": "Refund 40?", "approvers": None}
    assert list(receiver.taken.values()) == [
        {"type": "question", **about, **question},
        {"type": "end", **about, "status": "success", "error": None},
    ]
    assert receiver.posts == 4
    assert "the webhook answered 503" in caplog.text and "hidden-path" not in caplog.text


async def test_the_command_at_its_top_posts_both_before_it_exits(receiver):
    command = [sys.executable, "-m", "arcp", "run", "refund", "40", "--app", EXAMPLE]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*command, **pipes)
    _, said = await soon(process.communicate(b"yes\n"), 60)
    assert sorted(post["type"] for post in receiver.taken.values()) == ["end", "question"], said
