"""One notification per group of signs that first appear together. A recurring sign counts as new."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from attrs import frozen

from oko.core.attention.ranking import AgentIdentity, Ranking, Sign, SignKey, get_identity_fields


@frozen(kw_only=True)
class Notification(AgentIdentity):
    id: str  # stable while any of its signs is active
    at: str  # when its signs were first seen
    sign: str  # this and the next three fields describe the most urgent sign
    evidence: str
    action: str
    command: str
    other_signs: Sequence[Sign]


def hash_key(key: SignKey | str | None) -> str:
    return hashlib.blake2b(ascii(key).encode(), digest_size=8).hexdigest()


def build_notifications(ranking: Ranking, first_seen_times: Mapping[str, str]) -> list[Notification]:
    """In the ranking's order. `first_seen_times` maps the hash of each sign's key to a timestamp."""
    notifications = []
    for agent in ranking.agents:
        signs_by_time: defaultdict[str, list[Sign]] = defaultdict(list)
        for key, sign in agent.get_active_signs().items():
            signs_by_time[first_seen_times[hash_key(key)]].append(sign)
        notifications += [
            Notification(
                **get_identity_fields(agent),
                id=f"{hash_key(agent.terminal or agent.session)}@{first_seen_at}",
                at=first_seen_at,
                sign=sign.sign,
                evidence=sign.evidence,
                action=sign.action,
                command=sign.command,
                other_signs=other_signs,
            )
            for first_seen_at, (sign, *other_signs) in signs_by_time.items()
        ]
    return notifications
