"""The rule by which an ID selects one agent, whichever source lists the candidates."""

from collections.abc import Callable, Collection, Iterable

from oko.core.errors import Refusal

_MAX_LISTED_CANDIDATES = 10


def match_session_prefix(prefix: str, sessions: Collection[str]) -> list[str]:
    """Returns the ids that start with `prefix`, ignoring case. An exact match takes precedence."""
    if prefix in sessions:
        return [prefix]
    lowercase_prefix = prefix.lower()
    matches = sorted(session for session in sessions if session.lower().startswith(lowercase_prefix))
    return [session for session in matches if len(session) == len(prefix)] or matches


def list_candidates(raw_id: str, sessions: Collection[str], launch_matches: Iterable[str]) -> list[str]:
    """`launch_matches` have a name or terminal id that starts with `raw_id`. A whole session id wins."""
    matches = match_session_prefix(raw_id, sessions)
    return matches if matches and len(matches[0]) == len(raw_id) else sorted({*matches, *launch_matches})


def select_candidate(raw_id: str, candidates: list[str], describe_key: Callable[[str], str] = str) -> str:
    """Returns "" if there is none, and refuses an ambiguous `raw_id`."""
    if len(candidates) > 1:
        omitted_count = len(candidates) - _MAX_LISTED_CANDIDATES
        suffix = f", and {omitted_count} more" if omitted_count > 0 else ""
        listing = ", ".join(map(describe_key, candidates[:_MAX_LISTED_CANDIDATES]))
        raise Refusal(f"{raw_id} could be any of {listing}{suffix}; give more of the id, or a whole name")
    return candidates[0] if candidates else ""
