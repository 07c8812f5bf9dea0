"""The tool that the agents are given. Run as a program, it is an MCP server."""

TICKETS = {1: "Blocked by ticket 2.", 2: "Blocked by ticket 3, in 東京.", 3: "The sum is wrong."}


def lookup_ticket(number: int) -> str:
    """Read a ticket."""
    return TICKETS[number]


if __name__ == "__main__":
    from mcp.server.mcpserver import MCPServer
    from mcp.types import ToolAnnotations

    server = MCPServer("tickets")
    # Codex asks its user before it runs a tool that may write.
    server.tool(annotations=ToolAnnotations(readOnlyHint=True))(lookup_ticket)
    server.run()
