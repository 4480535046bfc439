"""The ports of the running service, and when it may stop."""

import trio
from attrs import Factory, define

from oko.actors.state.fleet import FleetState
from oko.actors.terminals.broker import TerminalTable
from oko.core.errors import Refusal
lazy from oko.service.sign_in.ports import WebPorts

_KEEPER_POLL_SECONDS = 0.05


@define(eq=False)
class Lifecycle:
    _fleet: FleetState
    _terminal_table: TerminalTable
    service_pid: int | None  # None if no service runs
    ports: WebPorts | None = None  # None if no service runs
    stop_event: trio.Event = Factory(trio.Event)

    def require_ports(self) -> WebPorts:
        if self.ports is None:
            raise Refusal("no Oko service is running; `oko up` starts it")
        return self.ports

    def is_safe_to_stop(self) -> bool:
        """False while this process alone holds the PTY of a running agent."""
        holds_ptys = self.service_pid is not None and self._fleet.list_running_terminals()
        return not holds_ptys or self._terminal_table.has_keeper

    async def wait_until_safe_to_stop(self) -> None:
        while not self.is_safe_to_stop():  # noqa: ASYNC110 (it spans the broker's restarts)
            await trio.sleep(_KEEPER_POLL_SECONDS)
