"""Attributes a commit to the session whose commit call created it, and otherwise to no session."""

import re
from collections.abc import Callable, Iterable, Mapping

from attrs import frozen

MIN_COMMIT_ID_LENGTH = 7
_MAX_CALL_SECONDS = 3600.0  # how long a call without a result is assumed to be running

type Authors = Mapping[str, str | None]  # sessions, each with its model


@frozen
class Commit:
    id: str
    authored_at: int  # preserved by a rebase
    subject: str
    committed_at: int


@frozen
class CommitCall:
    """A session's call of `git commit` or a similar command."""

    session: str
    model: str | None
    command: str
    started_at: float
    ended_at: float | None
    printed_ids: tuple[str, ...]  # the short ids that git reported; empty under `--quiet`
    is_rebase: bool = False  # it may have rewritten other authors' lines

    def may_have_created(self, commit: Commit, is_rewrite_of: Callable[[str], bool]) -> bool:
        """Whether it ran at the author time, and printed a commit later rebased into `commit`.

        If it printed none, its command must contain the subject. Quoting changes punctuation, so only the
        words are compared.
        """
        ended_at = self.ended_at or self.started_at + _MAX_CALL_SECONDS
        if not int(self.started_at) <= commit.authored_at <= ended_at:
            return False
        if self.printed_ids:
            return any(map(is_rewrite_of, self.printed_ids))
        subject, command = (" ".join(re.findall(r"\w+", text)) for text in (commit.subject, self.command))
        return bool(subject) and f" {subject} " in f" {command} "


class AuthorshipIndex:
    def __init__(self, calls: Iterable[CommitCall]) -> None:
        all_calls = list(calls)
        self._commit_calls = [call for call in all_calls if not call.is_rebase]
        self._calls_by_id_prefix: dict[str, list[tuple[str, CommitCall]]] = {}
        for call in all_calls:
            for short_id in call.printed_ids:
                prefix = short_id[:MIN_COMMIT_ID_LENGTH]
                self._calls_by_id_prefix.setdefault(prefix, []).append((short_id, call))

    def find_authors(self, commit: Commit, is_rewrite_of: Callable[[str], bool]) -> Authors:
        """Returns the possible authors, each with its model at the time. A printed id takes precedence."""
        return _get_authors(
            self._find_printing_calls(commit, is_rebase=False)
            or [call for call in self._commit_calls if call.may_have_created(commit, is_rewrite_of)]
        )

    def find_rebasers(self, commit: Commit) -> Authors:
        """Returns the sessions whose rebase printed `commit`, as git does after a conflict or a squash."""
        return _get_authors(self._find_printing_calls(commit, is_rebase=True))

    def _find_printing_calls(self, commit: Commit, *, is_rebase: bool) -> list[CommitCall]:
        candidates = self._calls_by_id_prefix.get(commit.id[:MIN_COMMIT_ID_LENGTH], ())
        return [
            call
            for short_id, call in candidates
            if commit.id.startswith(short_id) and call.is_rebase == is_rebase
        ]


def _get_authors(calls: Iterable[CommitCall]) -> Authors:
    return {call.session: call.model for call in sorted(calls, key=lambda call: call.session)}
