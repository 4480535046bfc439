"""Broker terminals: each runs one agent on a PTY that the keeper holds open."""
