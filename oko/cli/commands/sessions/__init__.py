"""Start, drive, read and rank the agents."""
