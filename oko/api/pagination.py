"""The limit of a list."""

from attrs import frozen

from oko.api.command_line import Argument
from oko.core.errors import UsageError


def build_limit_argument(default: int = 1000) -> Argument:
    return Argument("--limit", f"how many of the newest to show ({default:,})", metavar="N")


def check_limit(limit: int) -> int:
    """SQLite reads a negative LIMIT as no limit."""
    if not 0 < limit < 2**62:
        raise UsageError(f"limit takes a whole number above 0; got {limit!s:.40}")
    return limit


@frozen(kw_only=True)
class LimitRequest:
    limit: int = 1000

    @property
    def query_limit(self) -> int:
        """`limit` plus one; the extra row shows whether any record is omitted."""
        return check_limit(self.limit) + 1

    def apply_limit[T](self, oldest_first: list[T]) -> tuple[list[T], bool]:
        """Returns the newest `limit` records, and whether older ones are omitted."""
        return oldest_first[-self.limit :], len(oldest_first) > self.limit
