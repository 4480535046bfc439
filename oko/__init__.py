"""Oko runs coding agents, proves each delivery, and ranks who needs attention."""

__version__ = "0.2.0.dev0"
