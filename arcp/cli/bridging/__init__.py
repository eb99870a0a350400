"""`arcp mcp`: a runtime's agents as MCP tools, over a session. It needs the `mcp` extra."""
