"""The rules for a plain program: an agent that has a terminal, and no transcript."""
