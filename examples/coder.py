"""A coding agent. Its model gets a shell, in a sandbox that holds one repository and no network.

    pip install '.[models]' openai pytest    # and bubblewrap, as with `apt install bubblewrap`
    export OPENAI_API_KEY=...                # and OPENAI_BASE_URL, for another provider
    git clone . /tmp/work                    # or any other repository
    arcp run coder '{"repository": "/tmp/work", "goal": "Test arcp/units.py better."}' \\
        --app examples/coder.py --grant-needs --lease 'fs.write=/tmp/work/**'
"""

import json
from dataclasses import dataclass
from os import environ, getenv
from typing import Any

from openai import AsyncOpenAI

import arcp

url = getenv("OPENAI_BASE_URL") or "https://api.openai.com/v1"
runtime = arcp.Runtime()
runtime.models("gpt-*", api="openai", base_url=url, api_key=environ["OPENAI_API_KEY"])

BRIEF = "Your shell starts in a repository. Edit it, run its tests, and then say what you did."
COMMAND = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS: Any = [{"type": "function", "function": {"name": "shell", "parameters": COMMAND}}]


@dataclass
class Task:
    repository: str
    goal: str
    model: str = "gpt-5-mini"
    timeout: float = 120  # seconds for each command


async def shell(command: str, task: Task, ctx: arcp.Context) -> str:
    try:
        done = await ctx.run(["bash", "-c", command], cwd=task.repository, timeout=task.timeout)
    except arcp.Timeout as late:
        return f"{late.details['stdout']}{late.details['stderr']}\n[{late.message}]"
    return f"{done.stdout[-8000:]}{done.stderr[-8000:]}\n[exit status {done.returncode}]"


@runtime.agent(durable=True, needs={"model.use": "gpt-*", "cost.budget": "USD:0.50"})
async def coder(task: Task, ctx: arcp.Context) -> str:
    """Work on a repository until the goal is met or the budget is spent."""
    chat: Any = [{"role": "system", "content": BRIEF}, {"role": "user", "content": task.goal}]
    async with AsyncOpenAI(**ctx.models.openai) as ai:
        while True:
            answer = await ai.chat.completions.create(model=task.model, messages=chat, tools=TOOLS)
            chat.append(reply := answer.choices[0].message)
            if not reply.tool_calls:
                return reply.content or ""
            for call in reply.tool_calls:
                assert call.type == "function"
                output = await shell(json.loads(call.function.arguments)["command"], task, ctx)
                chat.append({"role": "tool", "tool_call_id": call.id, "content": output})
