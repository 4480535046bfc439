"""A session's standing: its scorecard entries, and the declared template for each level."""

import re
from collections.abc import Mapping
from enum import StrEnum
from itertools import pairwise

from attrs import Factory, asdict, frozen

from oko.core.errors import Refusal
from oko.core.shell import quote_argument, quote_identifier
from oko.core.text import escape_control_characters

_PLACEHOLDER_PATTERN = re.compile(r"\{(\w+)\}")


class ScorecardEntryKind(StrEnum):
    CREDIT = "credit"  # for the commit that repaired a defect
    COMMIT = "commit"  # a charge for the commit that a defect was found in
    ERROR = "error"  # a charge for a compiler error


@frozen(kw_only=True)
class ScorecardClaim:
    """A scorecard entry as submitted."""

    kind: ScorecardEntryKind
    identity: str  # entries with the same kind and identity count once
    repo: str
    commit: str
    candidates: Mapping[str, str | None] = Factory(dict)  # possible authors, each with its model at the time
    defect: str | None = None
    file: str | None = None
    line: int | None = None
    message: str | None = None
    doubt: str | None = None  # why a credit could not be verified


@frozen
class AttributionResult:
    """The result for a commit or an error: a claim, or the reason that there is none."""

    claim: ScorecardClaim | None
    cause: str | None = None
    revision: str | None = None  # in full, since `.@HEAD` soon means another commit


class AttributionProblem(StrEnum):
    UNRESOLVED = "unresolved"
    UNREADABLE = "unreadable"
    MALFORMED = "malformed"


@frozen(kw_only=True)
class ScorecardEntry(ScorecardClaim):
    id: str
    session: str | None  # None until it is resolved, or if it belongs to no session
    model: str | None
    lifted: bool  # because the defect was withdrawn, or its repair undone
    trouble: AttributionProblem | None
    recorded_by: str
    recorded_at: str
    resolved_by: str | None

    @property
    def affected_sessions(self) -> list[str]:
        return [self.session] if self.session else list(self.candidates)

    @property
    def blocking_reason(self) -> str:
        """Why this entry's attribution problem prevents computing the affected sessions' standing."""
        resolve_command = f"`oko scorecard resolve {self.id}"
        commit = f"commit {self.commit[:12]} in {self.repo}"
        if self.trouble is AttributionProblem.MALFORMED:
            return (
                f"charged error {self.id} in the charge register is malformed: it lacks its file, line or "
                f"message; discard it with {resolve_command} --nobody`"
            )
        if self.trouble is AttributionProblem.UNREADABLE:
            return (
                f"credit claim {self.id} on defect {self.defect} is unreadable: {self.doubt}; once that is "
                f"fixed, check it again with `oko defects repaired {self.defect} --revision "
                f"{quote_argument(f'{self.repo}@{self.commit[:12]}')}`, "
                f"or drop it with {resolve_command} --nobody`"
            )
        description = f"compiler attribution of {self.file}:{self.line}" if self.file else "attribution"
        return (
            f"charge {self.id} has an unresolved {description}: {commit} could be the work of "
            f"{' or '.join(self.candidates)}; decide with {resolve_command} --session <id>`, or `--nobody`"
        )


@frozen
class StandingCounts:
    credited_points: int = 0
    charged_commits: int = 0
    compiler_errors: int = 0

    @property
    def standing(self) -> int:
        return self.credited_points - self.charged_commits - self.compiler_errors


ZERO_COUNTS = StandingCounts()


@frozen(kw_only=True)
class Standing:
    standing: int
    level: str
    credited_points: int
    charged_commits: int
    compiler_errors: int


@frozen(kw_only=True)
class StandingTone(Standing):
    session: str


@frozen
class StandingLevel:
    level: str
    at_least: int | None
    opening: str

    def format_opening(self, counts: StandingCounts) -> str:
        """Raises KeyError for an unknown placeholder."""
        values = {
            "level": self.level,
            "standing": counts.standing,
            "creditedPoints": counts.credited_points,
            "chargedCommits": counts.charged_commits,
            "compilerErrors": counts.compiler_errors,
            "figures": f"credited points {counts.credited_points}, charged commits "
            f"{counts.charged_commits}, compiler errors {counts.compiler_errors}",
        }
        opening = _PLACEHOLDER_PATTERN.sub(lambda placeholder: str(values[placeholder[1]]), self.opening)
        return escape_control_characters(opening.strip())


@frozen
class StandingLevels:
    version: int
    levels: tuple[StandingLevel, ...]

    def __attrs_post_init__(self) -> None:
        level_minimums = [level.at_least for level in self.levels]
        numeric_minimums = [minimum for minimum in level_minimums if minimum is not None]
        is_descending = all(
            higher_minimum > lower_minimum for higher_minimum, lower_minimum in pairwise(numeric_minimums)
        )
        if level_minimums != [*numeric_minimums, None] or not is_descending:
            raise ValueError("levels must be in descending order of atLeast, which is null only in the last")
        for level in self.levels:
            try:
                if not level.format_opening(ZERO_COUNTS):
                    raise ValueError(f"level {level.level} has no opening")
            except KeyError as error:
                raise ValueError(f"level {level.level} has the unknown placeholder {error}") from None

    def get_level(self, counts: StandingCounts) -> StandingLevel:
        return next(
            level for level in self.levels if level.at_least is None or counts.standing >= level.at_least
        )

    def build_standing(self, counts: StandingCounts) -> Standing:
        return Standing(standing=counts.standing, level=self.get_level(counts).level, **asdict(counts))

    def build_tone(self, session: str, counts: StandingCounts) -> StandingTone:
        return StandingTone(session=session, **asdict(self.build_standing(counts)))


def build_absent_error(session: str) -> Refusal:
    return Refusal(
        f"session {session} is absent from the scorecard: it has no transcript on this machine and no "
        "broker terminal runs it, so its standing cannot be measured; restore its transcript, or clear "
        f"its role with `oko sessions role clear {quote_identifier(session)}`"
    )
