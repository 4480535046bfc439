"""Work items: their workspaces, names and messages."""
