"""Handlers that read the transcripts."""

import time

import msgspec
import trio
from attrs import evolve, frozen

from oko.actors.attention.status_monitor import StatusMonitor
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.actors.state.hosts import HostState
from oko.actors.transcripts import Catalog, Indexer, Transcripts
from oko.actors.transcripts.state import LIVE_SECONDS
from oko.actors.usage import UsageTracker
from oko.api.transcripts import (
    ListAgentsRequest,
    ListAgentsResponse,
    ListMessagesRequest,
    ListMessagesResponse,
    SearchRequest,
    TranscriptsOperations,
)
from oko.core.agents import AgentFilter
from oko.core.entries import Entry, ReadError
from oko.core.errors import Refusal, UsageError
from oko.core.limits import MAX_MESSAGES_REPLY_BYTES, MAX_SEARCH_MATCHES
from oko.core.program_summary import COMMAND_HARNESS
from oko.core.times import parse_since_option
from oko.core.transcripts.activity import list_unreadable_transcripts
from oko.core.transcripts.search import SearchQuery, SearchResults
from oko.io.index.search import SearchCriteria
from oko.io.storage.config import Config, reload_config
from oko.io.system.home import Home
from oko.io.transcripts.message_stream import MessageStream
from oko.service.context import RequestContext
from oko.service.handlers.dates import parse_date_parameter
from oko.service.registry import handles
from oko.service.resolver import SessionResolver


@frozen
class TranscriptsHandlers:
    _home: Home
    _fleet: FleetState
    _transcripts: Transcripts
    _resolver: SessionResolver
    _status_monitor: Ref[StatusMonitor]
    _usage_tracker: Ref[UsageTracker]
    _hosts: HostState

    @handles(TranscriptsOperations.agents)
    async def list_agents(self, context: RequestContext, request: ListAgentsRequest) -> ListAgentsResponse:
        """Lists agents active within `hours` (24), in a terminal or at a dialog; most recent first."""
        if request.hours is not None and not request.hours > 0:
            raise UsageError(f"oko sessions agents --hours takes a number above 0; got {request.hours:g}")
        fleet, transcripts = self._fleet, self._transcripts
        if request.harness is not None:
            used_names = {status.launch.harness_name for status in fleet.terminals.values()}
            remote_names = (agent.row.agent.harness for agent in self._hosts.agents.values())
            if request.harness.lower() not in {COMMAND_HARNESS, *used_names, *remote_names}:
                reload_config(self._home, Config()).resolve_harness(self._home, request.harness)
        await transcripts.add_roots_from_env(request.env)
        since_time = time.time() - (3600 * request.hours if request.hours else LIVE_SECONDS)
        written_activities = await transcripts.catalog.ask(Catalog.list_written_since, since_time)
        activities = {activity.session: activity for activity in written_activities}
        await self._status_monitor.ask(StatusMonitor.ensure_current)
        launches = (
            status.launch for status in fleet.terminals.values() if fleet.get_terminal(status.launch.key)
        )
        keys = {launch.key for launch in launches if (launch.ended_at or time.time()) >= since_time}
        keys.update(activities, filter(fleet.has_agent, fleet.list_reported_dialogs()))
        read_errors = list_unreadable_transcripts(activities.values())
        try:
            await self._usage_tracker.ask(UsageTracker.refresh_summaries, keys)
        except Refusal as refusal:
            read_errors.append(ReadError("costs", str(refusal)))
        agent_filter = AgentFilter(request.harness, request.role, request.state, request.cwd)
        agents = [
            agent
            for agent in (fleet.build_agent(key, activities.get(key)) for key in keys)
            if agent_filter.matches_agent(agent.harness, agent.role, agent.state, agent.cwd)
        ]
        return ListAgentsResponse(
            sorted(agents, key=lambda agent: (agent.silent_seconds, agent.name or "", agent.session or "")),
            await transcripts.indexer.ask(Indexer.get_progress),
            list(dict.fromkeys(read_errors + await transcripts.catalog.ask(Catalog.list_read_errors))),
        )

    @handles(TranscriptsOperations.messages)
    async def list_messages(
        self, context: RequestContext, request: ListMessagesRequest
    ) -> ListMessagesResponse:
        """Returns a session's messages and tool calls, untruncated and in order."""
        since_time = parse_since_option("oko sessions messages", request.since)
        if request.last is not None and not 0 < request.last < 2**62:
            raise UsageError(f"oko sessions messages --last takes a whole number above 0; got {request.last}")

        def read_messages() -> ListMessagesResponse:
            roots = self._transcripts.inventory.roots
            message_stream = MessageStream(self._home, request.id, since_time, request.kinds, roots=roots)
            entries: list[Entry] = []
            size_bytes = 0
            for batch in message_stream.read_batches(request.last):
                entries += batch
                size_bytes += len(msgspec.json.encode(batch))
                if size_bytes > MAX_MESSAGES_REPLY_BYTES:
                    raise Refusal(
                        f"the messages of session {self._fleet.get_label(message_stream.session)} pass "
                        f"{MAX_MESSAGES_REPLY_BYTES >> 20} MiB; ask for fewer "
                        "with since, kinds or last, or run `oko sessions messages`, which streams them"
                    )
            message_stream.require_valid_timestamps()
            return ListMessagesResponse(
                message_stream.session, request.since, entries, message_stream.drain_read_errors()
            )

        return await trio.to_thread.run_sync(read_messages)

    @handles(TranscriptsOperations.search)
    async def search_transcripts(self, context: RequestContext, request: SearchRequest) -> SearchResults:
        """The newest entries in which each of the words occurs."""
        if not 0 < request.limit <= MAX_SEARCH_MATCHES:
            raise UsageError(
                f"oko sessions search --limit takes a number from 1 to {MAX_SEARCH_MATCHES}; got "
                f"{request.limit}"
            )
        await self._transcripts.add_roots_from_env(request.env)
        search = SearchCriteria(
            query=SearchQuery.parse(request.words),
            since=await parse_date_parameter("oko sessions search --since", request.since),
            session=None
            if request.session is None
            else await self._resolver.resolve_transcript_session(
                request.session, "has nothing of it to search", read_only=True
            ),
            kinds=request.kinds,
            limit=request.limit,
        )
        results = await self._transcripts.indexer.ask(Indexer.search_index, search)
        labels = {match.session: self._fleet.get_label(match.session) for match in results.matches}
        names = {session: label for session, label in labels.items() if label != session}
        matches = [evolve(match, name=names.get(match.session)) for match in results.matches]
        return evolve(results, matches=matches)
