"""State derived from transcript entries."""
