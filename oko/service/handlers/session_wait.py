"""`sessions.wait`: blocks on the shared snapshots, without polling."""

import math
import time
from collections.abc import Callable
from functools import partial

from attrs import evolve, frozen

from oko.actors.attention.permissions import restrict_actions
from oko.actors.attention.policy import Policy
from oko.actors.attention.sign_receipts import SignReceipts
from oko.actors.runtime import ConditionSignal, Ref
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.actors.terminals.directory import TerminalDirectory
from oko.actors.terminals.terminal import Terminal
from oko.actors.transcripts import Transcripts
from oko.api.session_wait import SessionWaitOperations, Until, WaitRequest, WaitResponse
from oko.core.agents import Agent
from oko.core.attention.ranking import RankedAgent
from oko.core.errors import UsageError
from oko.core.roles import list_executors, require_supervisor
from oko.core.terminals import AgentState
from oko.service.context import RequestContext
from oko.service.registry import handles
from oko.service.resolver import SessionResolver

MAX_SESSION_WAIT_SECONDS = 100.0  # Claude Code has the shortest shell call timeout: 120 s


@frozen
class SessionWaitHandlers:
    _fleet: FleetState
    _transcripts: Transcripts
    _terminals: TerminalDirectory
    _resolver: SessionResolver
    _policy: Ref[Policy]
    _sign_receipts: Ref[SignReceipts]

    @handles(SessionWaitOperations.wait)
    async def wait_for_agents(self, context: RequestContext, request: WaitRequest) -> WaitResponse:
        """Waits until all agents are idle, or any shows a new sign. With no IDs, any agent's sign counts."""
        fleet = self._fleet
        timeout_seconds = math.inf if request.timeout is None else request.timeout
        if not timeout_seconds >= 0:
            raise UsageError(
                f"oko sessions wait --timeout takes a time of 0 or more; got {timeout_seconds:g}"
            )
        if not context.caller.is_operator:
            timeout_seconds = min(timeout_seconds, MAX_SESSION_WAIT_SECONDS)
        list_keys = await self._build_key_provider(request)
        flagged_agents: list[RankedAgent] = []
        if request.until is Until.IDLE:
            is_finished = await self._wait_for_idle(list_keys, timeout_seconds)
            is_satisfied = all(_is_idle(fleet, key) for key in list_keys())
        else:
            flagged_agents = await self._wait_for_sign(context, list_keys, timeout_seconds)
            is_satisfied = is_finished = bool(flagged_agents)
        return WaitResponse(
            until=request.until,
            met=is_satisfied,
            timeout=None if is_finished else timeout_seconds,
            sessions=[_build_agent(fleet, key) for key in list_keys()],
            agents=flagged_agents,
            held_up=[fleet.get_label(key) for key in list_keys() if _is_blocked_by_draft(fleet, key)],
        )

    async def _build_key_provider(self, request: WaitRequest) -> Callable[[], list[str]]:
        """Each call recomputes the keys, since a terminal may switch sessions and an executor may join."""
        raw_ids = list(request.ids)
        if request.executors_of is not None:
            supervisor = await self._resolver.resolve_session_or_raw_id(request.executors_of, read_only=True)
            require_supervisor(self._fleet.roles, supervisor)
            raw_ids += _list_executors(self._fleet, supervisor)
        if not raw_ids and (request.until is Until.IDLE or request.executors_of):
            raise UsageError(
                "oko sessions wait requires <id>, or --executors-of a supervisor that has executors"
            )
        targets = [
            await self._resolver.resolve_target(raw_id, read_only=True) for raw_id in dict.fromkeys(raw_ids)
        ]
        for target in targets:
            if actor := self._terminals.find_actor(target):
                await actor.ask(Terminal.get_status)
            else:
                await self._transcripts.load_activity(target.key)

        def get_current_key(target: ResolvedTarget) -> str:
            status = self._fleet.get_current_status(target)
            return status.launch.key if status else target.key

        def list_keys() -> list[str]:
            executors = _list_executors(self._fleet, supervisor) if request.executors_of else []
            return list(dict.fromkeys([*map(get_current_key, targets), *executors]))

        return list_keys

    async def _wait_for_idle(self, list_keys: Callable[[], list[str]], timeout_seconds: float) -> bool:
        """Returns whether each agent became idle, or cannot: it has ended, or a draft blocks it."""
        fleet, change_signal = self._fleet, ConditionSignal()

        def are_all_settled() -> bool:
            return all(
                _is_idle(fleet, key)
                or _is_blocked_by_draft(fleet, key)
                or fleet.build_agent(key).state is AgentState.ENDED
                for key in list_keys()
            )

        with fleet.subscribe(lambda _: change_signal.notify_all()):
            return bool(await change_signal.wait_until(are_all_settled, timeout_seconds))

    async def _wait_for_sign(
        self, context: RequestContext, list_keys: Callable[[], list[str]], timeout_seconds: float
    ) -> list[RankedAgent]:
        """The agents with signs that no earlier wait returned to this caller, each with only those signs."""
        caller = _get_receipt_key(context)
        receipts = await self._sign_receipts.ask(SignReceipts.get_table)
        previous_receipts = receipts.get_returned_receipts(
            caller
        )  # concurrent waits all receive an unreturned sign
        await self._policy.ask(Policy.refresh_ranking)

        def find_new_signs() -> list[RankedAgent]:
            targets, own_session = set(list_keys()), self._fleet.refresh_caller(context.caller).name
            returned_receipts = previous_receipts & receipts.get_returned_receipts(caller)
            flagged_agents = []
            for agent in self._fleet.ranking[""].agents:
                if targets & {agent.session, agent.terminal} if targets else agent.agent_key != own_session:
                    active_signs = agent.get_active_signs()
                    if signs := [
                        sign
                        for key, sign in active_signs.items()
                        if receipts.serials[key] not in returned_receipts
                    ]:
                        flagged_agents.append(evolve(agent, signs=signs))
            return flagged_agents

        agents = await receipts.change_signal.wait_until(find_new_signs, timeout_seconds) or []
        serials = {receipts.serials[key] for agent in agents for key in agent.get_active_signs()}
        receipts.add_receipts(caller, serials)
        if serials:
            context.rollbacks.add_callback(partial(receipts.remove_receipts, caller, serials))
        return restrict_actions(context, agents)


def _list_executors(fleet: FleetState, supervisor: str) -> list[str]:
    """The keys of its current executors, also after its `/clear`, and of those that are starting."""
    if terminal := fleet.find_running_terminal(supervisor):
        supervisor = terminal.launch.key
    starting_keys = (status.launch.key for status in fleet.list_starting_executors(supervisor))
    return [*list_executors(fleet.roles, supervisor), *starting_keys]


def _build_agent(fleet: FleetState, key: str) -> Agent:
    mirrored_agent = fleet.hosts.agents.get(key)
    return mirrored_agent.build_agent(time.time()) if mirrored_agent else fleet.build_agent(key)


def _get_receipt_key(context: RequestContext) -> str:
    """Stays the same across `/clear`, and changes at a resume or a switch to another session."""
    if (terminal := context.fleet.terminals.get(context.caller.terminal or "")) is None:
        return context.caller.name
    launch = terminal.launch
    return f"{launch.id} {next(iter(launch.predecessors), launch.session)}"


def _is_idle(fleet: FleetState, key: str) -> bool:
    terminal = fleet.get_terminal(key)
    return fleet.build_agent(key).state is AgentState.IDLE and not (terminal and terminal.held)


def _is_blocked_by_draft(fleet: FleetState, key: str) -> bool:
    terminal = fleet.get_terminal(key)
    return terminal is not None and terminal.is_blocked_by_draft
