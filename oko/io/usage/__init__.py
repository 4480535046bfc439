"""Reads the transcripts' model requests and the price table, and caches both in `~/.oko/usage/`."""
