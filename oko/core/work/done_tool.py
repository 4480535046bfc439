"""The names of the MCP tool that runs `oko done`. Its server imports this, so it has no imports."""

SERVER_NAME = "oko_work"  # the user may have configured `oko mcp` as "oko"
TOOL_NAME = "oko_done"
