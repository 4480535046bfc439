"""Resolves the ID in a request to an agent."""

from contextlib import suppress

from attrs import evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.actors.terminals.directory import TerminalDirectory
from oko.actors.transcripts import Catalog
from oko.core.errors import Refusal, UsageError
from oko.core.limits import MIN_ID_PREFIX_LENGTH
from oko.core.program_summary import describe_missing_transcript
from oko.core.session_ids import list_candidates, select_candidate
from oko.core.terminals import AgentState, TerminalStatus
from oko.io.registers import launches
lazy from oko.actors.terminals.terminal import Terminal


class UnknownSessionError(Refusal):
    def __init__(self, raw_id: str) -> None:
        host_hint = (
            ". If it is on a host, check the name with `oko hosts list`, or run the command there with --host"
        )
        super().__init__(
            f"no transcript of session {raw_id} on this machine: no live transcript root holds a file named "
            "for it; `oko sessions agents --hours N` lists the sessions this machine holds"
            + host_hint
            * ("@" in raw_id)
        )


@frozen
class SessionResolver:
    _fleet: FleetState
    _store: RegisterStore
    _catalog: Ref[Catalog]
    _terminals: TerminalDirectory

    async def resolve_target(self, raw_id: str, *, read_only: bool = False) -> ResolvedTarget:
        """`raw_id` is a name, a session id, a terminal id, or an id's prefix that only one agent has.

        With `read_only` it may also be a name's prefix. Otherwise the terminal's session is refreshed.
        """
        target = await self._find_target(raw_id, read_only)
        launch_record = target.terminal.launch if target.terminal else None
        if launch_record and not read_only and (actor := self._terminals.actors.get(launch_record.id)):
            with suppress(Refusal):  # an operation that needs the actor reports its failure
                if await actor.ask(Terminal.refresh_session) != target.session:
                    target = await self._find_target(raw_id, read_only)
        return evolve(target, raw_id=raw_id)

    async def resolve_session(self, raw_id: str, *, read_only: bool = False) -> str:
        target = await self.resolve_target(raw_id, read_only=read_only)
        if target.session is None:
            name = self._fleet.get_label(target.key)
            raise Refusal(
                f"{name} has opened no session yet; `oko sessions screen {name}` shows what it waits for"
            )
        return target.session

    async def resolve_transcript_session(
        self, raw_id: str, consequence: str, *, read_only: bool = False
    ) -> str:
        """As `resolve_session`, but refuses a plain program with `consequence`, which follows "so Oko"."""
        session = await self.resolve_session(raw_id, read_only=read_only)
        status = self._fleet.terminals.get(session)
        if status is None and not self._fleet.has_agent(session):
            status = await self._find_stored_terminal(session)
        if status and status.launch.is_plain_program:
            name = status.launch.name
            raise Refusal(describe_missing_transcript(name, consequence.replace("NAME", name)))
        return session

    async def resolve_filter(self, raw_id: str | None) -> str | None:
        """Resolves an optional ID that restricts a list to one session."""
        return await self.resolve_session(raw_id, read_only=True) if raw_id else None

    async def resolve_session_or_raw_id(self, raw_id: str, *, read_only: bool = False) -> str:
        """Returns an unknown `raw_id` unchanged, for a caller that raises its own error."""
        try:
            return await self.resolve_session(raw_id, read_only=read_only)
        except UnknownSessionError:
            return raw_id

    async def resolve_running_terminal(
        self, raw_id: str, *, read_only: bool = False
    ) -> tuple[str, Ref[Terminal]]:
        """Returns the terminal's id and its actor."""
        target = await self.resolve_target(raw_id, read_only=read_only)
        try:
            actor = self._terminals.get_actor(target)
        except Refusal as refusal:
            raise Refusal(f"{self._fleet.get_label(target.key)}: {refusal}") from refusal
        assert target.terminal
        return target.terminal.launch.id, actor

    async def _find_target(self, raw_id: str, read_only: bool) -> ResolvedTarget:
        prefix, fleet = raw_id.strip().casefold(), self._fleet
        if not prefix:
            raise UsageError("the ID is empty; `oko sessions agents` lists the sessions and their names")
        if fleet.has_agent(raw_id) and raw_id not in fleet.terminals:
            return ResolvedTarget(raw_id, fleet.get_terminal(raw_id), is_session_id=True)
        terminal = fleet.terminals.get(prefix) or fleet.find_terminal_by_name(prefix)
        if not terminal and (key := fleet.find_peer_key(raw_id) or fleet.find_remote_executor(raw_id)):
            return ResolvedTarget(key, None, is_session_id=key == raw_id)
        if terminal := terminal or await self._find_stored_terminal(prefix):
            return self._build_target(terminal)

        sessions = set(await self._catalog.ask(Catalog.find_sessions, raw_id.strip()))
        sessions |= {key for key in fleet.get_agent_keys() if key.casefold().startswith(prefix)}
        launches = [status.launch for status in fleet.terminals.values()]
        id_matches = {launch.key for launch in launches if launch.id.startswith(prefix)}
        name_matches = {
            launch.key
            for launch in launches
            if launch.name.casefold().startswith(prefix) and fleet.get_label(launch.key) == launch.name
        }
        keys = list_candidates(raw_id.strip(), sessions, id_matches | name_matches)
        is_partial = keys and prefix not in map(str.casefold, keys)
        if is_partial and not read_only and (name_matches or len(prefix) < MIN_ID_PREFIX_LENGTH):
            raise Refusal(
                f"no agent is named {raw_id}, which is only the start of "
                f"{', '.join(map(fleet.describe_agent, keys[:5]))}; a command that acts "
                f"takes a whole name, or at least {MIN_ID_PREFIX_LENGTH} characters of an id"
            )
        if not (key := select_candidate(raw_id, keys, fleet.describe_agent)):
            raise UnknownSessionError(raw_id)
        terminal = fleet.get_terminal(key)
        target = self._build_target(terminal) if terminal else ResolvedTarget(key, None)
        return evolve(target, is_session_id=key in sessions)

    def _build_target(self, terminal: TerminalStatus) -> ResolvedTarget:
        session = terminal.launch.register_key
        return ResolvedTarget(
            session, terminal if terminal.is_running else self._fleet.get_terminal(session) or terminal
        )

    async def _find_stored_terminal(self, key: str) -> TerminalStatus | None:
        if self._store.path in self._fleet.read_errors or not self._store.exists():
            return None
        launch = await self._store.read(launches.find_latest_launch, key)
        return TerminalStatus(launch, AgentState.ENDED) if launch and launch.ending else None
