"""Reads and writes the state that agent CLIs publish. The thin CLI imports this, and `staleness`."""
