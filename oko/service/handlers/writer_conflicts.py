"""Three of the CLIs let two processes write one transcript. Oko never starts the second."""

import os
from collections.abc import Sequence

from attrs import frozen

from oko.actors.state.fleet import FleetState
from oko.actors.terminals.directory import TerminalDirectory
from oko.core.errors import Refusal
from oko.core.shell import quote_identifier
from oko.harness import Harness
from oko.harness.driver import SessionUsage
from oko.io.system.processes import terminate_process
from oko.service.resolver import SessionResolver, UnknownSessionError


@frozen
class WriterGuard:
    _fleet: FleetState
    _terminals: TerminalDirectory
    _resolver: SessionResolver

    async def require_no_writer(self, session: str, *, take_over: bool) -> None:
        """With `take_over`, terminates the external process that runs `session`."""
        processes = await self._terminals.find_external_processes(session)
        confirmed_processes = [process for process in processes if process.usage is not SessionUsage.MAY_RUN]
        if not (holders := confirmed_processes or processes):
            return
        description = f"{'; '.join(map(str, holders))} session {session}"
        if any(process.usage is SessionUsage.SERVES for process in holders):
            raise Refusal(
                f"{description} and others, so Oko will not end it; "
                "close the session there, or stop that server"
            )
        if not confirmed_processes and len(holders) > 1:
            raise Refusal(
                f"{description}, and Oko cannot tell which does; end the one that does, and those that may"
            )
        if not take_over:
            raise Refusal(
                f"{description}, and two writers would damage its transcript; end that process, or have "
                f"`oko sessions resume {quote_identifier(session)} --take-over` end it"
            )
        for holder in holders:
            await terminate_process(holder.process)
        for process in await self._terminals.find_external_processes(session):
            if process.usage is not SessionUsage.MAY_RUN:
                raise Refusal(f"{process} session {session} after --take-over, so it was not resumed")

    async def require_single_writer(self, harness: Harness, args: Sequence[str], cwd: str) -> None:
        """For a start whose own arguments continue a session."""
        if (resumed_session := harness.driver.find_resumed_session(args)) is None:
            return
        if not resumed_session:
            raise Refusal(
                f"with those arguments {harness.name} would pick a session that may be running already; "
                "name the session to `oko sessions resume` instead"
            )
        path = os.path.realpath(os.path.join(cwd, resumed_session))
        matching_sessions = (
            activity.session
            for activity in self._fleet.activity.values()
            if os.path.realpath(activity.transcript) == path
        )
        try:
            session = next(matching_sessions, None) or await self._resolver.resolve_session(
                resumed_session, read_only=True
            )
        except UnknownSessionError:
            return  # the CLI reports the unknown session itself
        if (terminal := self._fleet.get_terminal(session)) and terminal.is_running:
            raise Refusal(
                f"{terminal.launch.name} already runs session {session}, and two writers would damage it"
            )
        await self.require_no_writer(session, take_over=False)
