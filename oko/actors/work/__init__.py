"""Takes a work item from its worktree through its check to the base branch."""
