"""Traces the lines of a squashed or rebased commit to the commits that first contained them."""

from collections import Counter
from collections.abc import Mapping, Set
from typing import NamedTuple

from attrs import frozen

from oko.core.governance.commits import Authors, Commit

_MIN_SHARED_LINES = 3  # for a source of which less than half survives


class ChangedLine(NamedTuple):
    file: str
    text: str
    is_added: bool = True


type Patch = Set[ChangedLine]


@frozen
class Origin:
    """The commit in which a change was first made. It identifies the change across rewrites."""

    commit: Commit
    authors: Authors


@frozen
class Provenance:
    origin: Origin  # of the commit as a whole
    line_origins: Mapping[ChangedLine, Origin] | None = None  # set for a rewritten commit

    def get_line_origin(self, line: ChangedLine) -> Origin:
        if self.line_origins is None:
            return self.origin
        return self.line_origins.get(line) or Origin(self.origin.commit, {})


def is_source(candidate: Commit, candidate_patch: Patch, commit: Commit, patch: Patch) -> bool:
    """Whether `candidate` was rewritten into `commit`, rather than sharing a few lines by coincidence."""
    candidate_lines, lines = _select_significant_lines(candidate_patch), _select_significant_lines(patch)
    shared_count = len(candidate_lines & lines)
    if shared_count and candidate.authored_at == commit.authored_at:
        return True
    is_majority_of_commit = shared_count >= _MIN_SHARED_LINES and 2 * shared_count > len(lines)
    return is_majority_of_commit or 2 * shared_count > len(candidate_lines)


def trace_lines(rewrite: Origin, patch: Patch, sources: list[tuple[Origin, Patch]]) -> Provenance:
    """Each line of `patch` belongs to the first of `sources` that has it, and otherwise to `rewrite`."""
    line_origins = {
        line: next((origin for origin, source_patch in sources if line in source_patch), rewrite)
        for line in patch
    }
    origins = [line_origins[line] for line in sorted(_select_significant_lines(patch))]
    return Provenance(_find_main_origin(origins) or Origin(rewrite.commit, {}), line_origins)


def _find_main_origin(origins: list[Origin]) -> Origin | None:
    """Given an origin per line: the session with most of the lines, or those that have most together."""
    attributed_origins = [origin for origin in origins if origin.authors]
    if 2 * len(attributed_origins) <= len(origins):
        return None
    line_counts = Counter(session for origin in attributed_origins for session in origin.authors)
    sessions = {session for session, count in line_counts.items() if 2 * count > len(origins)} or {
        *line_counts
    }
    models = {session: model for origin in attributed_origins for session, model in origin.authors.items()}
    commit_counts = Counter(origin.commit for origin in origins if not sessions.isdisjoint(origin.authors))
    return Origin(
        commit_counts.most_common(1)[0][0], {session: models[session] for session in sorted(sessions)}
    )


def _select_significant_lines(patch: Patch) -> set[ChangedLine]:
    """Omits blank lines and punctuation, which any two changes share."""
    return {line for line in patch if any(map(str.isalnum, line.text))}
