"""The type of a string that comes from the operating system."""

from typing import NewType

# May represent bytes that are not valid UTF-8, so it is never stored.
OsText = NewType("OsText", str)
