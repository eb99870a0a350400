"""An MCP server on stdio, with one tool."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("wordcount", log_level="WARNING")


@server.tool()
def count_words(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())


if __name__ == "__main__":
    server.run()
