"""`dialogs.json`: when each agent was at a dialog, so that a restart does not count that time."""

import msgspec

from oko.core.intervals import TimeInterval
from oko.io.storage.documents import Document
from oko.io.system.home import Home


class DialogHistory(msgspec.Struct, rename="camel"):
    closed: dict[str, list[TimeInterval]]  # by agent key
    opened_at: dict[str, float]  # of the dialogs that are still open


_HISTORY_DOCUMENT = Document("dialogs.json", DialogHistory, "the dialog history", is_optional=True)


def load_dialog_history(home: Home, since_time: float) -> DialogHistory:
    """Drops agents with no dialog after `since_time`. A missing or corrupt file yields an empty history."""
    history = _HISTORY_DOCUMENT.read_best_effort(home) or DialogHistory({}, {})
    return DialogHistory(
        {key: spans for key, spans in history.closed.items() if spans and spans[-1][1] >= since_time},
        {key: opened_at for key, opened_at in history.opened_at.items() if opened_at >= since_time},
    )


def save_dialog_history(home: Home, history: DialogHistory) -> bool:
    return _HISTORY_DOCUMENT.write_best_effort(home, history)
