"""Resolves the ledger and the sessions that a request selects."""

import time

from attrs import frozen

from oko.actors.ledger.client import LedgerClient
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Catalog, Transcripts
from oko.actors.transcripts.state import LIVE_SECONDS
from oko.api.ledger_scope import LedgerRequest
from oko.core.errors import Refusal, UsageError
from oko.core.ledger.records import get_session_key
from oko.core.terminals import AgentState
from oko.io.ledger import messages
from oko.io.ledger.address import DatabaseUrl, read_configured_url
from oko.io.ledger.engines import LedgerUnavailableError
from oko.io.system.environment import DATABASE_URL_VARIABLE
from oko.io.system.home import Home
from oko.service.resolver import SessionResolver, UnknownSessionError

_FINAL_WRITE_GRACE_SECONDS = 5.0  # a write this soon after an exit is attributed to the exited process


@frozen
class LedgerResolver:
    _home: Home
    _fleet: FleetState
    _transcripts: Transcripts
    _resolver: SessionResolver
    _ledger: LedgerClient

    def check_database(self, request: LedgerRequest) -> None:
        if request.database:
            requested_url, url = DatabaseUrl(request.database), read_configured_url(self._home)
            configured_description = str(DatabaseUrl(url)) if url else "its local ledger"
            if configured_description != str(requested_url):
                raise Refusal(
                    f"{DATABASE_URL_VARIABLE} names {requested_url}, but "
                    f"the running service uses {configured_description}; "
                    "run `oko down`, then `oko up` with the variable set. The agents keep running"
                )

    async def prepare_request(self, request: LedgerRequest) -> None:
        """For a request that may need a transcript."""
        self.check_database(request)
        env = {str(name): value for name, value in request.env.items()}
        await self._transcripts.catalog.ask(Catalog.add_roots_from_env, env)

    def list_live_sessions(self, hours: float | None) -> set[str]:
        """Uses modification times and process states, and reads no transcript."""
        since_time = time.time() - (3600 * hours if hours else LIVE_SECONDS)
        modified_sessions = self._transcripts.inventory.list_sessions_modified_since(since_time)
        terminals = self._fleet.list_running_terminals()
        running_sessions = {terminal.launch.session for terminal in terminals if terminal.launch.session}
        live_sessions = {
            session
            for session in modified_sessions
            if session in running_sessions or not self._has_ended(session)
        }
        return live_sessions if hours else live_sessions | running_sessions

    async def resolve_session(self, raw_id: str, *, require_full_id: bool = False) -> str:
        """The session may be another machine's. `require_full_id` refuses a prefix or a name."""
        raw_id = raw_id.strip()
        if not raw_id.isprintable():
            raise UsageError(f"an ID holds no control characters; got {raw_id!r:.80}")
        if (
            raw_id
            and not self._fleet.find_terminal_by_name(raw_id)
            and (ledger_session := await self._ledger.read(None, messages.find_stored_session_id, raw_id))
        ):
            return ledger_session
        try:
            session = await self._resolver.resolve_transcript_session(
                raw_id, "cannot read rules or tasks from its messages", read_only=True
            )
        except UnknownSessionError:
            if get_session_key(raw_id) not in self._transcripts.inventory.sessions:
                raise
            return get_session_key(raw_id)
        terminal = self._fleet.get_terminal(session)
        identifiers = [session, *((terminal.launch.id, terminal.launch.name) if terminal else ())]
        prefix = raw_id.casefold()
        matches = {name for name in map(str.casefold, identifiers) if name.startswith(prefix)}
        if require_full_id and matches and prefix not in matches:
            raise Refusal(f"--session takes a whole id or name, and this is only the start of {session}")
        return session

    async def resolve_sessions(
        self, raw_ids: tuple[str, ...], *, require_full_id: bool = False
    ) -> tuple[list[str], dict[str, str]]:
        """Returns the resolved sessions, and the error for each other id."""
        sessions, failures = [], {}
        for raw_id in dict.fromkeys(raw_ids):
            try:
                sessions.append(await self.resolve_session(raw_id, require_full_id=require_full_id))
            except UsageError, LedgerUnavailableError:
                raise
            except Refusal as refusal:
                failures[raw_id] = str(refusal)
        return list(dict.fromkeys(sessions)), failures

    def _has_ended(self, session: str) -> bool:
        fleet = self._fleet
        if session in fleet.activity:
            return fleet.build_agent(session).state is AgentState.ENDED
        end_times = [status.launch.left.get(session) for status in fleet.terminals.values()]
        if terminal := fleet.get_terminal(session):
            end_times.append(terminal.launch.ended_at)
        signatures = self._transcripts.inventory.get_signatures(session)
        modified_at = max(signature.modified_at for signature in signatures)
        return any(end and modified_at <= end + _FINAL_WRITE_GRACE_SECONDS for end in end_times)
