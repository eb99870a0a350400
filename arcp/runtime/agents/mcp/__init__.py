"""The tools of MCP servers."""

from arcp.errors import InvalidRequest

try:
    from arcp.runtime.agents.mcp.server import McpServer as McpServer
except ImportError:
    raise InvalidRequest("runtime.mcp needs mcp: install arcp with its `mcp` extra") from None
