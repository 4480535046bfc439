"""The key of an agent in the shared snapshots."""


class AgentKeyMixin:
    __slots__ = ()
    session: str | None
    terminal: str | None

    @property
    def agent_key(self) -> str:
        """Its session, or its terminal's id until it has one."""
        return self.session or self.terminal or ""
