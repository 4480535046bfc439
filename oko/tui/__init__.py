"""The terminal UI: a client of the feed, on Textual and asyncio."""
