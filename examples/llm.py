"""An agent for any OpenAI-compatible endpoint. Needs the `http` extra.

    export OPENAI_BASE_URL=http://127.0.0.1:11434/v1    # and OPENAI_API_KEY, if it takes one
    arcp run chat '{"model": "llama3.2", "prompt": "Why is the sky blue?"}' \\
        --app examples/llm.py --lease 'model.use=llama*' --budget USD:0.01

Set USD_PER_MILLION_IN and USD_PER_MILLION_OUT to the endpoint's prices for tokens.
"""

import json
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import httpx

import arcp

BASE_URL = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:11434/v1")
PRICE_IN = Decimal(os.environ.get("USD_PER_MILLION_IN", "1")) / 1_000_000
PRICE_OUT = Decimal(os.environ.get("USD_PER_MILLION_OUT", "4")) / 1_000_000

runtime = arcp.Runtime()


@dataclass
class Chat:
    model: str
    prompt: str
    max_tokens: int = 1024


@runtime.agent
async def chat(request: Chat, ctx: arcp.Context) -> AsyncIterator[str]:
    """Stream a model's answer, no longer than the budget can pay for."""
    ctx.authorize("model.use", request.model)
    body = {
        "model": request.model,
        "messages": [{"role": "user", "content": request.prompt}],
        "max_tokens": affordable(request, ctx.budget.get("USD")),
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    answer = ""
    usage: dict[str, int] = {}
    try:
        async for chunk in completion(body):
            usage = chunk.get("usage") or usage
            for choice in chunk.get("choices") or ():
                if text := choice.get("delta", {}).get("content"):
                    answer += text
                    yield text
                if choice.get("finish_reason") == "length":
                    await ctx.log(f"cut off at {body['max_tokens']} tokens", "warn")
    finally:  # half an answer costs money too
        if answer or usage:
            tokens_in = usage.get("prompt_tokens", estimate(request.prompt))
            tokens_out = usage.get("completion_tokens", estimate(answer))
            await ctx.spend(tokens_in * PRICE_IN + tokens_out * PRICE_OUT)


def estimate(text: str) -> int:
    return len(text.encode()) // 3 + 1


def affordable(request: Chat, budget: Decimal | None) -> int:
    if budget is None or not PRICE_OUT:
        return request.max_tokens
    tokens = int((budget - estimate(request.prompt) * PRICE_IN) / PRICE_OUT)
    if tokens < 1:
        raise arcp.BudgetExhausted(f"USD {budget} does not pay for this prompt and an answer")
    return min(tokens, request.max_tokens)


async def completion(body: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
    """The chunks of a streamed chat completion."""
    key = os.environ.get("OPENAI_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with (
        httpx.AsyncClient(base_url=BASE_URL, headers=headers, timeout=120) as client,
        client.stream("POST", "chat/completions", json=body) as response,
    ):
        if response.is_error:
            raise arcp.InternalError(
                f"the endpoint answered {response.status_code} {response.reason_phrase}",
                retryable=response.status_code == 429 or response.is_server_error,
            )
        async for line in response.aiter_lines():
            field, _, data = line.partition(":")
            if field != "data":
                continue
            if data.strip() == "[DONE]":
                return
            if "error" in (chunk := json.loads(data)):
                raise arcp.InternalError(f"the endpoint failed: {chunk['error']}")
            yield chunk
    raise arcp.InternalError("the endpoint's stream ended early")
