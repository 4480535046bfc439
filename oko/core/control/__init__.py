"""The control pass: the messages that Oko sends to sessions with a role, and their timing."""
