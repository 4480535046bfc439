"""The results of reading, copying and repairing the ledger."""

from attrs import Factory, define, frozen

from oko.core.entries import ReadError
from oko.core.ledger.records import MessageKind, Reading, Rule


@define
class CopyResult:
    source: str
    database: str
    sessions: int = 0
    messages: int = 0  # newly copied, as for `readings`
    readings: int = 0
    failed: list[ReadError] = Factory(list)


@frozen
class OrphanedReading:
    """A rule or a task whose text is no longer in the transcript."""

    session: str
    number: int
    kind: MessageKind
    text: str


@frozen(kw_only=True)
class WithdrawnRule(Reading):
    repeats: int  # other messages with the same text in the same repository, also withdrawn
    elsewhere: list[str]  # as SESSION N: the same text in other repositories, still in force


@frozen
class LedgerStatus:
    database: str
    shared: bool
    exists: bool
    sessions: int = 0
    unreconciled: list[str] = Factory(list)
    uncopied: int = 0  # standing rules that exist only in the local ledger
    corrupt_titles: list[str] = Factory(list)  # each is "SESSION N"


@frozen
class StandingRules:
    rules: list[Rule]
    unstored: list[str]  # sessions with a rule that is omitted until a sweep stores its message
