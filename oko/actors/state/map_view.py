"""Read-only access to another actor's `ObservableMap`."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import cast

from oko.actors.runtime import ObservableMap


class MapView[V](Mapping[str, V]):
    """The static type of an `ObservableMap` for every actor except its owner."""

    change_count: int

    @abstractmethod
    def subscribe(
        self, on_change: Callable[[str], None], key: str | None = None
    ) -> AbstractContextManager[None]: ...


def create_map_view[V](writable_map: ObservableMap[V]) -> MapView[V]:
    return cast("MapView[V]", writable_map)  # a wrapper would add a call to every read
