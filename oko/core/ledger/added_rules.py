"""A rule of `oko rules add` is stored as the only message of a session id that has no transcript.

Each id is random, so the rules of machines that later share a ledger do not collide.
"""

ADDED_RULE_PREFIX = "rule-"
ADDED_RULE_NUMBER = 1


def is_added_rule(session: str) -> bool:
    return session.startswith(ADDED_RULE_PREFIX)
