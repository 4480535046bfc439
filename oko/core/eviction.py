"""Bounds the memory used per transcript."""

from typing import Any


def evict_oldest_items(max_size: int, mapping: dict[Any, Any]) -> None:
    while len(mapping) > max_size:
        del mapping[next(iter(mapping))]
