"""The on-disk registers: the records that Oko received, and the actions that it took."""
