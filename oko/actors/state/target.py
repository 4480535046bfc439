"""The agent that an ID refers to."""

from attrs import field, frozen

from oko.core.terminals import TerminalStatus


@frozen
class ResolvedTarget:
    session: str | None  # as `LaunchRecord.register_key`; None while its agent has opened no session
    terminal: TerminalStatus | None
    is_session_id: bool = False  # the ID named the session itself, which a `/clear` does not transfer
    raw_id: str | None = field(default=None, eq=False)  # the ID itself

    @classmethod
    def from_terminal(cls, terminal: TerminalStatus) -> ResolvedTarget:
        return cls(terminal.launch.register_key, terminal)

    @property
    def key(self) -> str:
        return self.session or (self.terminal.launch.id if self.terminal else "")

    @property
    def is_plain_program(self) -> bool:
        return self.terminal is not None and self.terminal.launch.is_plain_program

    @property
    def is_starting_executor(self) -> bool:
        """Whether the launch specifies a supervisor, and no session holds the role yet."""
        return bool(self.terminal and self.terminal.is_running and self.terminal.launch.supervisor)
