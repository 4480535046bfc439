"""`history-marks.json`, which stores where the history of each session with a role ends."""

from attrs import frozen

from oko.core.ledger.history import HistoryMark
from oko.io.storage.documents import Document
from oko.io.system.home import Home


@frozen
class _MarksFile:
    sessions: dict[str, HistoryMark]


_MARKS_DOCUMENT = Document("history-marks.json", _MarksFile, "the history marks", is_optional=True)


def load_history_marks(home: Home) -> dict[str, HistoryMark]:
    marks_file = _MARKS_DOCUMENT.read_best_effort(home)
    return marks_file.sessions if marks_file else {}


def save_history_marks(home: Home, history_marks: dict[str, HistoryMark]) -> None:
    _MARKS_DOCUMENT.write_best_effort(home, _MarksFile(history_marks))
