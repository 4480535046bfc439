"""Separates a task from the instructions that Oko appends to it, which are not its sender's words."""

INSTRUCTIONS_PREFIX = "\n\n[Oko] This is work item "


def strip_instructions(message: str) -> str:
    return message.rpartition(INSTRUCTIONS_PREFIX)[0] or message
