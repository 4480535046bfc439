"""The transports of the harnesses' channels. Each one runs until its terminal ends, and reconnects."""

from typing import Protocol

from oko.harness.channel import Message


class ChannelEndpoint(Protocol):
    """Oko's side of a channel, as a transport sees it."""

    def handle_connect(self) -> None: ...

    def handle_disconnect(self) -> None: ...

    def handle_message(self, message: Message) -> None: ...

    async def drain_outgoing(self) -> list[Message]:
        """Waits for messages, which the caller writes immediately. A cancelled call removes none."""
