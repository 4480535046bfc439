"""The `sessions` namespace."""

from oko.api.agents import AgentsOperations
from oko.api.answers import AnswersOperations
from oko.api.ask import AskOperations
from oko.api.attention import AttentionOperations
from oko.api.control import ControlOperations
from oko.api.deliveries import DeliveriesOperations
from oko.api.notices import NoticesOperations
from oko.api.resume import ResumeOperations
from oko.api.roles import RolesOperations
from oko.api.send import SendOperations
from oko.api.session_wait import SessionWaitOperations, Until
from oko.api.start import StartOperations
from oko.api.terminals import TerminalsOperations
from oko.api.transcript_pages import TranscriptPagesOperations
from oko.api.transcripts import TranscriptsOperations

__all__ = ["Sessions", "Until"]


class Sessions[T](
    AgentsOperations[T],
    AskOperations[T],
    AttentionOperations[T],
    ControlOperations[T],
    DeliveriesOperations[T],
    StartOperations[T],
    ResumeOperations[T],
    NoticesOperations[T],
    TranscriptPagesOperations[T],
    RolesOperations[T],
    SendOperations[T],
    TerminalsOperations[T],
    AnswersOperations[T],
    TranscriptsOperations[T],
    SessionWaitOperations[T],
):
    """Each base class has its own handler class."""
