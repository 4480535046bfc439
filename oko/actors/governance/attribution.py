"""Derives scorecard claims from git and the transcripts."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import chain

import trio
from attrs import evolve, frozen

from oko.actors.governance.commit_history import CommitCalls, CommitHistory
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.core.entries import ReadError
from oko.core.errors import Refusal
from oko.core.governance.commits import Authors, AuthorshipIndex, Commit
from oko.core.governance.compilers import CompilerError
from oko.core.governance.rewrites import ChangedLine, Origin, Patch, Provenance, trace_lines
from oko.core.governance.standing import AttributionResult, ScorecardClaim, ScorecardEntryKind
from oko.io.system.git import GitCommandError, LineOrigin, Repository, split_revision


@frozen
class Attributor:
    _fleet: FleetState
    _commit_history: Ref[CommitHistory]

    async def attribute_defect(self, revision: str, cwd: str | None) -> AttributionResult:
        """The charge for a defect's `--found-in`. `revision` may be free text, so it is never refused."""
        try:
            repo, commit = await trio.to_thread.run_sync(_resolve_revision, revision, cwd)
        except Refusal as refusal:
            return AttributionResult(None, str(refusal))
        provenance, history = await self._find_provenance(repo, [commit])
        origin = provenance[commit.id].origin
        build_result = partial(AttributionResult, revision=f"{repo.root_path}@{commit.id}")
        if not origin.authors:
            return build_result(None, _describe_unattributed_commit(commit.id, history.read_errors))
        change_id = await trio.to_thread.run_sync(repo.compute_change_id, origin.commit)
        return build_result(_build_claim(ScorecardEntryKind.COMMIT, change_id, repo, commit, origin.authors))

    async def attribute_repair(
        self, revision: str, cwd: str | None, defect: str, owner: str | None
    ) -> AttributionResult:
        try:
            repo, commit = await trio.to_thread.run_sync(_resolve_revision, revision, cwd)
        except Refusal as refusal:
            raise Refusal(
                f"the credit claim {revision} is unreadable, so nothing changed: {refusal}"
            ) from refusal
        build_result = partial(AttributionResult, revision=f"{repo.root_path}@{commit.id}")
        if owner is None:
            return build_result(None, "the defect has no owner")
        provenance, history = await self._find_provenance(repo, [commit])
        authors = provenance[commit.id].origin.authors
        terminal = self._fleet.get_terminal(owner)
        # It may have committed before a `/clear`.
        owner_sessions = (owner, *(terminal.launch.left if terminal else ()))
        build_credit = partial(_build_claim, ScorecardEntryKind.CREDIT, defect, repo, commit)
        for session in owner_sessions:
            if session in authors:
                return build_result(build_credit({owner: authors[session]}))
        if read_error := history.errors_by_session.get(owner):
            reason = f"the transcript {read_error.source} cannot be read ({read_error.cause})"
            return build_result(evolve(build_credit({owner: None}), doubt=reason))
        return build_result(
            None, f"no commit call of its owner {self._fleet.get_label(owner)} made {commit.id[:12]}"
        )

    async def attribute_compiler_errors(
        self, directory: str, errors: Sequence[CompilerError]
    ) -> tuple[list[AttributionResult], Sequence[ReadError]]:
        repo = await trio.to_thread.run_sync(Repository, directory)
        origins = await trio.to_thread.run_sync(_find_origins, repo, errors)
        blamed_commits = {origin.commit for origin in origins if isinstance(origin, LineOrigin)}
        commits = await trio.to_thread.run_sync(repo.read_commits, blamed_commits)
        provenance, history = await self._find_provenance(repo, commits)

        def attribute_error(error: CompilerError, origin: LineOrigin | str) -> AttributionResult:
            if isinstance(origin, str):
                return AttributionResult(None, origin)
            source = provenance[origin.commit].get_line_origin(ChangedLine(origin.file, origin.text))
            if not source.authors:
                return AttributionResult(
                    None, _describe_unattributed_commit(origin.commit, history.read_errors)
                )
            # These fields survive a rebase, a squash, an amend and a cherry-pick; the commit's id does not.
            authored_at = source.commit.authored_at
            identity_fields = (
                authored_at,
                origin.file,
                origin.text,
                origin.occurrence_index,
                error.normalized_message,
            )
            claim = ScorecardClaim(
                kind=ScorecardEntryKind.ERROR,
                identity=sha256(json.dumps(identity_fields).encode()).hexdigest(),
                repo=repo.root_path,
                commit=origin.commit,
                candidates=source.authors,
                file=error.file,
                line=error.line,
                message=error.message,
            )
            return AttributionResult(claim)

        return list(map(attribute_error, errors, origins, strict=True)), history.read_errors

    async def _find_provenance(
        self, repo: Repository, commits: Collection[Commit]
    ) -> tuple[dict[str, Provenance], CommitCalls]:
        history = await self._read_calls(commits)
        provenance, sources = await trio.to_thread.run_sync(_attribute_commits, repo, commits, history)
        if sources:  # their sessions may have ended before `commits` were made
            history = await self._read_calls([*commits, *chain.from_iterable(sources.values())])
            provenance |= await trio.to_thread.run_sync(_attribute_rewrites, repo, sources, history)
        return provenance, history

    async def _read_calls(self, commits: Collection[Commit]) -> CommitCalls:
        now = time.time()
        # A date in the future is invalid, and gives no bound on when the commit was made.
        earliest_time = min(
            (commit.authored_at if commit.authored_at <= now else 0 for commit in commits), default=now
        )
        return await self._commit_history.ask(CommitHistory.read_calls_since, earliest_time)


def _attribute_commits(
    repo: Repository, commits: Collection[Commit], history: CommitCalls
) -> tuple[dict[str, Provenance], dict[Commit, list[Commit]]]:
    """Also returns the sources of each rewritten commit that no commit call made."""
    authorship = AuthorshipIndex(history.calls)
    # A deleted branch's commits may be in no reflog.
    printed_ids = {commit_id for call in history.calls for commit_id in call.printed_ids}
    provenance, sources = {}, {}
    for commit in commits:
        authors = authorship.find_authors(commit, partial(repo.is_rewrite, commit))
        provenance[commit.id] = Provenance(Origin(commit, authors))
        with suppress(GitCommandError):  # a broken ref must not block the other commits' charges
            if not authors and (commit_sources := repo.find_sources(commit, printed_ids)):
                sources[commit] = commit_sources
    return provenance, sources


def _attribute_rewrites(
    repo: Repository, sources: Mapping[Commit, Sequence[Commit]], history: CommitCalls
) -> dict[str, Provenance]:
    authorship = AuthorshipIndex(history.calls)

    def load_change(commit: Commit) -> tuple[Origin, Patch]:
        authors = authorship.find_authors(commit, partial(repo.is_rewrite, commit))
        return Origin(commit, authors or authorship.find_rebasers(commit)), repo.read_patch(commit)

    return {
        commit.id: trace_lines(*load_change(commit), list(map(load_change, commit_sources)))
        for commit, commit_sources in sources.items()
    }


def _resolve_revision(revision: str, cwd: str | None) -> tuple[Repository, Commit]:
    directory, commit_name = split_revision(revision, cwd)
    repo = Repository(directory)
    return repo, repo.resolve_commit(commit_name)


def _find_origins(repo: Repository, errors: Sequence[CompilerError]) -> list[LineOrigin | str]:
    """For each error, the origin of its line, or the reason that it is unknown."""
    lines: dict[str | None, set[int]] = {}
    for error in errors:
        lines.setdefault(error.file, set()).add(error.line or 0)
    origins_by_line: dict[tuple[str | None, int], LineOrigin | str] = {(None, 0): "it names no file and line"}
    shallow_boundary = repo.list_shallow_boundary()
    for file in filter(None, lines):
        try:
            line_origins = repo.blame_file(repo.resolve_reported_path(file))
            fallback_reason = "its line is in no commit"
        except GitCommandError as refusal:
            line_origins, fallback_reason = {}, str(refusal)
        origins_by_line |= {(file, line): line_origins.get(line, fallback_reason) for line in lines[file]}
    shallow_reason = (
        "this shallow clone does not contain its commit; run `git fetch --unshallow`, and charge again"
    )
    origins = (origins_by_line[error.file, error.line or 0] for error in errors)
    return [
        shallow_reason if isinstance(origin, LineOrigin) and origin.commit in shallow_boundary else origin
        for origin in origins
    ]


def _build_claim(
    kind: ScorecardEntryKind, identity: str, repo: Repository, commit: Commit, authors: Authors
) -> ScorecardClaim:
    return ScorecardClaim(
        kind=kind, identity=identity, repo=repo.root_path, commit=commit.id, candidates=authors
    )


def _describe_unattributed_commit(commit: str, read_errors: Sequence[ReadError]) -> str:
    reason = f"no session's commit call made {commit[:12]}"
    if not read_errors:
        return reason
    return f"{reason}, as far as is known: {read_errors[0].source} cannot be read ({read_errors[0].cause})"
