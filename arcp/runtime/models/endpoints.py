"""The calls that the gateway forwards."""

import dataclasses

from arcp.runtime.models.routes import Api


@dataclasses.dataclass(frozen=True)
class Endpoint:
    api: Api
    path: str
    upstream_path: str  # It follows a route's base URL, which has the /v1 only for OpenAI.


CHAT = Endpoint("openai", "/v1/chat/completions", "/chat/completions")
RESPONSES = Endpoint("openai", "/v1/responses", "/responses")
EMBEDDINGS = Endpoint("openai", "/v1/embeddings", "/embeddings")
MESSAGES = Endpoint("anthropic", "/v1/messages", "/v1/messages")

ENDPOINTS = {endpoint.path: endpoint for endpoint in (CHAT, RESPONSES, EMBEDDINGS, MESSAGES)}


def endpoint_of(path: str) -> Endpoint | None:
    return ENDPOINTS.get(path)
