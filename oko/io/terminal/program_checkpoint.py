"""What Oko has inferred about a plain program. It outlives the service, in the terminal's directory."""

import json
import os
from contextlib import suppress

from attrs import Factory, frozen

from oko.core.program_summary import FinishedTurn
from oko.core.programs.input_line import InputLine
from oko.core.programs.turns import TurnState
from oko.io.storage.codec import encode, structure
from oko.io.system.files import replace_file

_FILE_NAME = "program.json"


@frozen(kw_only=True)
class ProgramCheckpoint:
    turn_state: TurnState = Factory(TurnState)
    input_line: InputLine = Factory(InputLine)
    turn_started_at: float = 0.0
    finished_turn: FinishedTurn | None = None
    blocked_count: int = 0  # distinguishes one block from the next
    report_offset: int = 0  # in the log of `oko report`
    osc_state: str | None = None  # of the last OSC 7501 report that was applied


def load_program_checkpoint(directory: str) -> ProgramCheckpoint | None:
    with suppress(OSError, ValueError), open(os.path.join(directory, _FILE_NAME), "rb") as file:
        return structure(json.load(file), ProgramCheckpoint)
    return None


def save_program_checkpoint(directory: str, checkpoint: ProgramCheckpoint) -> None:
    """After a failure, as on a full disk, the outdated checkpoint is deleted."""
    path = os.path.join(directory, _FILE_NAME)
    try:
        replace_file(path, encode(checkpoint), is_durable=False)
    except OSError:
        with suppress(OSError):
            os.unlink(path)
