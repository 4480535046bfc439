"""The operations exposed to an agent as MCP tools."""
