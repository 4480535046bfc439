"""`usage-limits.json`: the limit windows that channels reported, which no transcript records."""

from collections.abc import Sequence

import msgspec

from oko.core.limit_windows import LimitWindow
from oko.io.storage.documents import Document
from oko.io.system.home import Home


class _StoredLimits(msgspec.Struct):
    windows: list[LimitWindow]


_LIMITS_DOCUMENT = Document("usage-limits.json", _StoredLimits, "the usage limits", is_optional=True)


def load_limit_windows(home: Home) -> list[LimitWindow]:
    stored_limits = _LIMITS_DOCUMENT.read_best_effort(home)
    return stored_limits.windows if stored_limits else []


def save_limit_windows(home: Home, windows: Sequence[LimitWindow]) -> None:
    _LIMITS_DOCUMENT.write_best_effort(home, _StoredLimits(list(windows)))
