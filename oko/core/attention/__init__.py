"""Which agents need attention, and why: the signs, their norms and the ranking."""

# These are here for the thin CLI, which imports nothing else of this package.
RANKING_FORMAT = 1
WAIT_FORMAT = "format: 1\n"  # follows the start line, in the file of an `oko wait`
STATE_DIRECTORY = "agent-state"  # in `~/.oko`; the installed hooks write their reports there
