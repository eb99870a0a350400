"""An agent for any OpenAI-compatible endpoint. Needs the `models` extra and the openai package.

    export OPENAI_BASE_URL=http://127.0.0.1:11434/v1    # and OPENAI_API_KEY, if it takes one
    arcp run chat '{"model": "llama3.2", "prompt": "Why is the sky blue?"}' \\
        --app examples/llm.py --lease 'model.use=llama*' --budget USD:0.01

`--grant-needs`, in place of the lease and the budget, grants what the agent asks for.
Set USD_PER_MILLION_IN and USD_PER_MILLION_OUT to the endpoint's prices for tokens.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from os import getenv

from openai import AsyncOpenAI

import arcp

url, key = getenv("OPENAI_BASE_URL") or "http://127.0.0.1:11434/v1", getenv("OPENAI_API_KEY")
price = arcp.Price(input=getenv("USD_PER_MILLION_IN", 1), output=getenv("USD_PER_MILLION_OUT", 4))

runtime = arcp.Runtime()
runtime.models("**", api="openai", base_url=url, api_key=key or None, price=price)


@dataclass
class Chat:
    model: str
    prompt: str
    max_tokens: int = 1024


@runtime.agent(needs={"model.use": ["**"], "cost.budget": ["USD:0.01"]})
async def chat(request: Chat, ctx: arcp.Context) -> AsyncIterator[str]:
    """Stream a model's answer."""
    async with AsyncOpenAI(**ctx.models.openai) as client:
        async for chunk in await client.chat.completions.create(
            model=request.model,
            messages=[{"role": "user", "content": request.prompt}],
            max_tokens=request.max_tokens,
            stream=True,
        ):
            yield "".join(choice.delta.content or "" for choice in chunk.choices)
