"""User-facing row ids: a letter and a number, such as D12."""

import re

from attrs import frozen

from oko.core.errors import Refusal


@frozen
class IdScheme:
    prefix: str
    noun: str
    list_command: str

    def format_id(self, row: int) -> str:
        return f"{self.prefix}{row}"

    def parse_id(self, raw_id: str) -> int:
        if match := re.fullmatch(rf"{self.prefix}-?([0-9]{{1,18}})", raw_id.strip(), re.IGNORECASE):
            return int(match[1])
        raise self.build_unknown_id_error(raw_id)

    def build_unknown_id_error(self, raw_id: str) -> Refusal:
        return Refusal(f"no {self.noun} {raw_id} is recorded; `{self.list_command}` shows them")


DEFECT_IDS = IdScheme("D", "defect", "oko defects list")
DELIVERY_IDS = IdScheme("M", "message", "oko sessions deliveries")
INSTRUCTION_IDS = IdScheme("I", "instruction", "oko instructions list")
SCORECARD_ENTRY_IDS = IdScheme("C", "charge or credit", "oko scorecard standing --session <id>")
RULING_IDS = IdScheme("R", "ruling", "oko rulings list")
BLOCKER_IDS = IdScheme("B", "blocker", "oko blockers list --all")
