"""The changes that installing a hook makes to a CLI's settings."""

from attrs import Factory, define, frozen


@define
class HookScope:
    """Which of a CLI's sessions receive rules."""

    everywhere: bool = False  # each session receives the global rules and its repository's,
    repositories: list[str] = Factory(list)  # but in these, only that repository's rules


@frozen
class HookChange:
    harness: str
    path: str
    diff: list[str]  # covers only Oko's own settings
    reach: HookScope
    obstacle: str | None = None
