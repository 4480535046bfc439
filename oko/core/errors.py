"""Errors that reject a request. Each message states the cause and the remedy."""


class Refusal(Exception):
    """A valid request that could not be executed."""

    exit_code = 1


class UsageError(Refusal):
    """A request that is invalid regardless of system state."""

    exit_code = 2


class Forbidden(Refusal):
    """A request that the calling session is not authorized to make."""
