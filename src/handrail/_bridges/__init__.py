"""What the MCP and A2A bridges share."""
