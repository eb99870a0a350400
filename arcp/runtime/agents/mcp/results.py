"""What a tool's result means to the agent."""

from typing import Any

import msgspec
from mcp_types import CallToolResult, TextContent, Tool


def value(tool: Tool, result: CallToolResult) -> Any:
    """Structured content, or else text, or else the content blocks as they came."""
    if (structured := result.structured_content) is not None:
        # Python servers put a value that is no object into one with this single property.
        wrapped = list((tool.output_schema or {}).get("properties", ())) == ["result"]
        if wrapped and isinstance(structured, dict) and structured.keys() == {"result"}:
            return structured["result"]
        return structured
    if all(isinstance(block, TextContent) for block in result.content):
        return _text(result)
    return [
        block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content
    ]


def complaint(result: CallToolResult) -> str:
    """Why the tool has failed."""
    if text := _text(result):
        return text
    if result.structured_content is not None:
        return msgspec.json.encode(result.structured_content).decode()
    return "it gave no reason"


def _text(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))
