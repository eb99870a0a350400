"""LiteLLM virtual keys as provisioned credentials: `Runtime(credentials=LiteLLM(...))`."""

from arcp.litellm.completions import chat
from arcp.litellm.keys import LiteLLM

__all__ = ["LiteLLM", "chat"]
