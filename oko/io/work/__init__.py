"""Worktrees and merges, on the system's git 2.34 or later. Every function but `run_shell_command` blocks."""
