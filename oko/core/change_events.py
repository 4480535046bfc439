"""Change events that the registers publish."""

from attrs import frozen


@frozen
class ChangeEvent:
    type: str  # "delivery", "defect" or "instruction"
    record: object  # its state after the change
