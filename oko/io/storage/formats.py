"""Each store has a format number. An older format is migrated, and a newer one is left unchanged."""

from oko.core.errors import Refusal


class NewerFormatError(Refusal):
    def __init__(self, store: str, actual_version: int, supported_version: int) -> None:
        super().__init__(
            f"{store} cannot be read: it has format {actual_version}, "
            f"and this Oko reads up to {supported_version}; upgrade Oko"
        )
