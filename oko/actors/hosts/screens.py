"""The live screen of a host's agent. It is requested frame by frame, so only a viewed screen is sent."""

import math
import re
from collections.abc import Awaitable, Callable

import trio
from attrs import asdict, frozen

from oko.actors.hosts.link import NotSent, ReplyLost
from oko.actors.hosts.table import HostTable
from oko.actors.state.hosts import select_host_values
from oko.core.errors import Refusal
from oko.core.hosts.addresses import split_address
from oko.core.hosts.protocol import StyledScreen, TextRun
from oko.core.limits import MAX_TERMINAL_DIMENSION
from oko.core.terminals import AgentState

_FRAME_INTERVAL_SECONDS = 0.05
_COLOUR_PATTERN = re.compile("#[0-9a-f]{6}")


@frozen
class RemoteScreens:
    _table: HostTable

    def resolve_terminal(self, address: str) -> str:
        """From the mirror, so that a subscription never waits for the host."""
        host = split_address(address)[1] or ""
        for mirrored_agent in select_host_values(self._table.state.agents, host).values():
            agent = mirrored_agent.row.agent
            identifiers = (other.casefold() for other in (agent.name, agent.session, agent.terminal) if other)
            if agent.terminal and agent.state is not AgentState.ENDED and address.casefold() in identifiers:
                return agent.terminal
        raise Refusal(f"no broker terminal runs {address}; `oko ls` lists the agents")

    async def stream_screens(
        self, terminal: str, is_styled: bool, send_screen: Callable[[object], Awaitable[None]]
    ) -> None:
        """Continues across reconnects, and returns once the host refuses, as when the agent has ended."""
        (identifier, host), digest = split_address(terminal), None
        while True:
            try:
                connection = await self._table.get_connection(host or "", math.inf)
                update = await connection.wait_for_screen(identifier, is_styled, digest)
            except NotSent, ReplyLost:
                pass
            except Refusal:
                return
            else:
                digest = update.digest
                if is_styled and update.styled:
                    await send_screen(_convert_screen(update.styled))
                elif not is_styled:
                    await send_screen(update.text or "")
            await trio.sleep(_FRAME_INTERVAL_SECONDS)


def _convert_screen(screen: StyledScreen) -> dict[str, object]:
    """Returns the form of a local screen, within its limits."""
    columns = min(max(screen.columns, 1), MAX_TERMINAL_DIMENSION)
    cursor = (
        screen.cursor if all(0 <= value <= MAX_TERMINAL_DIMENSION for value in screen.cursor or ()) else None
    )
    rows = [list(map(_convert_run, row[:columns])) for row in screen.rows[:MAX_TERMINAL_DIMENSION]]
    return {"columns": columns, "cursor": cursor, "rows": rows}


def _convert_run(run: TextRun) -> dict[str, object]:
    style = {
        name: value
        for name, value in asdict(run).items()
        if value is True or (value and _COLOUR_PATTERN.fullmatch(value))
    }
    return style | {"text": run.text.replace("\n", " ")}
