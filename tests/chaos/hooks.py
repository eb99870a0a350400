"""The hooks of a chaos run. They take a while, sometimes fail, and note each call that succeeds."""

import asyncio
import os
import random
import time

_failed = set()


class ReceiverDown(Exception):
    pass


def _deliver(job_id, what):
    # To fail for one call again and again would only make the run wait out its back-off.
    if random.random() < 0.1 and (job_id, what) not in _failed:
        _failed.add((job_id, what))
        outcome = "failed"
    else:
        outcome = "made"
    with open(os.environ["CHAOS_HOOKS"], "a") as calls:
        calls.write(f"{outcome} {job_id} {what}\n")
    if outcome == "failed":
        raise ReceiverDown


async def on_end(job):
    await asyncio.sleep(random.uniform(0, 0.4))
    _deliver(job.id, job.status)


def on_question(job, question):
    time.sleep(random.uniform(0, 0.4))
    _deliver(job.id, question.request_id)
