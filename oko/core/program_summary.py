"""What Oko publishes about a plain program, in place of a transcript's activity."""

from enum import StrEnum

from attrs import frozen

COMMAND_HARNESS = "command"  # the harness of every plain program, and the name of an undeclared one
DEFAULT_IDLE_AFTER_SECONDS = 2.0


class StateBasis(StrEnum):
    """The evidence for a plain program's state."""

    OSC = "osc"
    REPORT = "report"
    BELL = "bell"
    INPUT = "input"
    OUTPUT = "output"
    SILENCE = "silence"
    ECHO_OFF = "echo off"

    @property
    def is_reported(self) -> bool:
        return self in (StateBasis.OSC, StateBasis.REPORT)

    @property
    def description(self) -> str:
        return _BASIS_DESCRIPTIONS[self]


_BASIS_DESCRIPTIONS = {
    StateBasis.OSC: "it reported that by OSC 7501",
    StateBasis.REPORT: "it reported that by `oko report`",
    StateBasis.BELL: "inferred from its bell",
    StateBasis.INPUT: "inferred from input that it was just given",
    StateBasis.OUTPUT: "inferred from its output",
    StateBasis.SILENCE: "inferred from its output falling silent",
    StateBasis.ECHO_OFF: "inferred from its terminal's echo being off",
}


@frozen
class FinishedTurn:
    ended_at: float
    basis: StateBasis
    screen_tail: str  # the last rows of the screen at that time


@frozen(kw_only=True)
class ProgramSummary:
    basis: StateBasis
    last_active_at: float = 0.0  # of its last output or report
    turn_started_at: float = 0.0
    finished_turn: FinishedTurn | None = None  # None once the next turn begins


def describe_missing_transcript(name: str, consequence: str) -> str:
    """`consequence` completes "so Oko ..."."""
    return f"{name} is a plain program with no transcript, so Oko {consequence}"
