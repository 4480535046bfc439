"""What the actors of this package need done to an agent. The request handlers have that logic."""

from typing import Protocol


class AgentControl(Protocol):
    async def send_first_message(self, workspace_id: str) -> object: ...

    async def send_notice(self, terminal_id: str, text: str) -> None:
        """Raises Refusal unless the text is submitted or queued."""

    async def end_agent(self, terminal_id: str, author: str) -> None: ...

    async def report_to_supervisor(self, session: str, item: str, summary: str) -> None:
        """Does nothing unless `session` is an executor."""

    async def remove_reports(self, item: str) -> None: ...
