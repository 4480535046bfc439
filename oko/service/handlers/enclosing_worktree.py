"""Finds the agent that a command with no NAME means: the one in whose worktree it runs."""

from collections.abc import Iterable

from oko.core.errors import UsageError
from oko.io.system.paths import is_inside, resolve_path


def select_enclosing[T](cwd: str, candidates: Iterable[tuple[str, T]], listing_hint: str) -> list[T]:
    """Returns the candidates whose resolved worktree path contains `cwd`. Raises UsageError if none does."""
    directory = resolve_path(cwd)
    if matches := [candidate for path, candidate in candidates if is_inside(directory, path)]:
        return matches
    raise UsageError(
        f"NAME is required: no agent ran this command, and {directory} is no agent's worktree; {listing_hint}"
    )
