"""Agents as MCP tools: the door at `mcp`, and the server that `arcp mcp` shares with it."""

from arcp.runtime.doors.mcp.door import McpDoor as new_door

__all__ = ["new_door"]
