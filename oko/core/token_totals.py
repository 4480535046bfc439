"""Token counts, by the rate at which they are billed."""

from attrs import frozen


@frozen
class TokenTotals:
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
