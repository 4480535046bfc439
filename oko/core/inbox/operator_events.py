"""The operator's actions that change the inbox."""

from attrs import frozen


@frozen
class OperatorReplied:
    agent_key: str
    sent_at: float


@frozen
class OperatorReadAnswer:
    """`oko ask` returned the answer of the turns between these times."""

    agent_key: str
    asked_at: float
    answered_by: float


@frozen
class OperatorAttended:
    """The operator attached, or typed while attached. Not published for a read-only viewer."""

    terminal: str


@frozen
class OperatorDetached:
    terminal: str


@frozen
class OperatorPresent:
    """The terminal UI or the dashboard received a key, a click or a scroll."""


@frozen
class OperatorNamedAgent:
    """`name` comes from the operator's request, so a push may hold it."""

    name: str


@frozen
class ControlToggled:
    """The control pass was enabled or disabled."""


type OperatorEvent = (
    OperatorReplied
    | OperatorReadAnswer
    | OperatorAttended
    | OperatorDetached
    | OperatorPresent
    | OperatorNamedAgent
    | ControlToggled
)
