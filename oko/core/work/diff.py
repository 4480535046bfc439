"""The size of a change."""

from attrs import frozen


@frozen
class ChangedFile:
    path: str
    added: int | None  # lines; None for a binary file
    removed: int | None
