"""Post each question and each end to a webhook, until the receiver has taken it.

export WEBHOOK_URL=https://example.com/arcp WEBHOOK_SECRET=...
arcp run refund 40 --app examples/webhook.py

A post can come twice, so the receiver drops one whose `Webhook-Id` it has seen. It checks
`Webhook-Signature` by computing the same, and refuses a `Webhook-Timestamp` that is old.
"""

import hmac
import json
import logging
import os
import time
from typing import Any

import httpx

import arcp

URL, SECRET = os.environ["WEBHOOK_URL"], os.environ["WEBHOOK_SECRET"]
TLS = httpx.create_ssl_context()  # Each client would make its own, which holds up the event loop.
logging.getLogger("httpx").setLevel(logging.WARNING)  # It would log the URL, often a secret.

runtime = arcp.Runtime()


@runtime.agent(durable=True)
async def refund(amount: int, ctx: arcp.Context) -> str:
    """Refund an amount, once someone approves."""
    return "refunded" if await ctx.ask(f"Refund {amount}?", bool) else "declined"


@runtime.on("question")
async def post_question(job: arcp.JobInfo, question: arcp.events.InputRequired) -> None:
    fields = {
        "request_id": question.request_id,
        "prompt": question.prompt,
        "approvers": question.approvers,
    }
    # A question whose approvers have changed is announced again, with a new time.
    await post(
        f"{job.id}/{question.request_id}/{question.ts:%Y%m%dT%H%M%S.%f}", "question", job, fields
    )


@runtime.on("end")
async def post_end(job: arcp.JobInfo) -> None:
    fields = {"status": job.status, "error": job.error and job.error.message}
    await post(f"{job.id}/end", "end", job, fields)


async def post(id: str, kind: str, job: arcp.JobInfo, fields: dict[str, Any]) -> None:
    about = {"job": job.id, "agent": job.agent, "principal": job.principal, "labels": job.labels}
    body, now = json.dumps({"type": kind, **about, **fields}), str(int(time.time()))
    signature = hmac.digest(SECRET.encode(), f"{id}.{now}.{body}".encode(), "sha256")
    headers = {
        "Content-Type": "application/json",
        "Webhook-Id": id,
        "Webhook-Timestamp": now,
        "Webhook-Signature": f"sha256={signature.hex()}",
    }
    async with httpx.AsyncClient(timeout=10, verify=TLS) as client:
        response = await client.post(URL, content=body, headers=headers)
    # A hook that raises is called again. `raise_for_status` would log the URL.
    if not response.is_success:
        raise RuntimeError(f"the webhook answered {response.status_code}")
