"""The control pass: types handovers and continuations, only to an idle agent with no user input."""

import logging
import math
import time
import zlib
from operator import attrgetter

import trio
from attrs import Factory, define, evolve

from oko.actors.attention.permissions import restrict_ranking
from oko.actors.attention.policy import Policy
from oko.actors.control.handovers import build_handover_text, build_handover_trigger, list_open_items
from oko.actors.delivery.dispatcher import Dispatcher
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Actor, Ref, WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.state.principal import Principal
from oko.core.attention.declaration import ControlRateLimits
from oko.core.attention.progress import get_last_progress_time
from oko.core.attention.ranking import RankedAgent, Ranking
from oko.core.attention.sign_input import SignInput
from oko.core.attention.signs import (
    BUDGET_SIGN,
    LOOPING_SIGN,
    PROSE_SIGN,
    PROVIDER_FAILURE_SIGN,
    REVIEW_SIGN,
    STOPPED_SIGN,
)
from oko.core.callers import Caller
from oko.core.control.rate_limits import (
    ControlAction,
    ControlDelay,
    ControlMessageKind,
    ControlTrigger,
    find_blocking_reason,
    get_limit_reset_time,
    was_interrupted,
)
from oko.core.control.templates import LIMIT_RESET_MESSAGE, OKO_SENDER, format_continuation
from oko.core.delivery.records import SendPlan
from oko.core.delivery.state import sanitize_text
from oko.core.errors import Refusal
from oko.core.inbox.operator_events import ControlToggled
from oko.core.roles import RoleName
from oko.io.registers import control
from oko.io.storage.attention_files import get_control_enabled_at, set_control_enabled
from oko.io.storage.config import Config
from oko.io.system.home import Home

_DEBOUNCE_SECONDS = 0.2
_RETRY_DELAY_SECONDS = 30.0

type SignInputsBySession = dict[str, SignInput]  # the agents that have a role
type TriggersByKind = dict[ControlMessageKind, list[ControlTrigger]]

log = logging.getLogger(__name__)


@define(eq=False)
class ControlActor(Actor):
    ask_timeout_seconds = 300.0

    _home: Home
    _config: Config
    _fleet: FleetState
    _store: RegisterStore
    _policy: Ref[Policy]
    _dispatcher: Dispatcher
    _timer: WakeupTimer = Factory(WakeupTimer)
    _pass_lock: trio.Lock = Factory(trio.Lock)
    _trigger_times: dict[ControlTrigger, float] = Factory(dict)  # both are on trio's monotonic clock
    _failed_at: dict[str, float] = Factory(dict)

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._run_on_changes)

    async def set_enabled(self, is_enabled: bool) -> None:
        """After it returns with `is_enabled` false, nothing more is typed."""
        set_control_enabled(self._home, is_enabled)
        self._fleet.operator_events.publish_event(ControlToggled())
        async with self._pass_lock:
            self._timer.schedule_in(0)

    async def run_pass(self, is_dry_run: bool) -> list[ControlAction]:
        """Runs one pass on request, without the debounce on new signs."""
        return await self._run_pass(is_dry_run=is_dry_run, should_debounce=False)

    async def _run_on_changes(self) -> None:
        fleet, home = self._fleet, self._home

        def on_change(_: str) -> None:
            if get_control_enabled_at(home):
                self._timer.schedule_in(_DEBOUNCE_SECONDS)

        def on_activity_change(session: str) -> None:
            """Until its transcript records the turn's end, an idle agent appears interrupted."""
            activity = fleet.activity.get(session)
            if session in fleet.roles and activity and not activity.turn_open:
                on_change(session)

        with (
            fleet.ranking.subscribe(on_change),
            fleet.roles.subscribe(on_change),
            fleet.terminals.subscribe(on_change),
            fleet.activity.subscribe(on_activity_change),
        ):
            on_change("")
            while True:
                await self._timer.wait()
                try:
                    if get_control_enabled_at(home):
                        await self._run_pass(is_dry_run=False, should_debounce=True)
                except Refusal as refusal:
                    log.warning("the control pass failed: %s", refusal)
                    self._timer.schedule_in(_RETRY_DELAY_SECONDS)

    async def _run_pass(self, *, is_dry_run: bool, should_debounce: bool) -> list[ControlAction]:
        actions = []
        async with self._pass_lock:
            ranking = await self._policy.ask(Policy.refresh_ranking)
            rate_limits = (await self._policy.ask(Policy.get_declaration)).control
            agents = await self._policy.ask(Policy.build_sign_inputs, list(self._fleet.roles))
            now, triggers_by_session = trio.current_time(), self._collect_triggers(ranking, agents)
            triggers = {
                *group
                for triggers_by_kind in triggers_by_session.values()
                for group in triggers_by_kind.values()
            }
            self._trigger_times = {trigger: self._trigger_times.get(trigger, now) for trigger in triggers}
            for session in filter(agents.__contains__, triggers_by_session):
                actions += await self._plan_actions(
                    session, triggers_by_session[session], agents, ranking, rate_limits, should_debounce
                )
            async with trio.open_nursery() as nursery:
                for index, action in enumerate(actions):
                    if not (is_dry_run or action.withheld):
                        nursery.start_soon(self._deliver_action, actions, index)
        return actions

    def _collect_triggers(self, ranking: Ranking, agents: SignInputsBySession) -> dict[str, TriggersByKind]:
        """For each session, the triggers of every candidate message, in order, whether or not it was sent."""
        triggers: dict[str, TriggersByKind] = {}

        def add_triggers(recipient: str, kind: ControlMessageKind, *new_triggers: ControlTrigger) -> None:
            triggers.setdefault(recipient, {}).setdefault(kind, []).extend(new_triggers)

        for role in self._fleet.roles.values():
            if role.role is RoleName.SUPERVISOR:
                add_triggers(
                    role.session, ControlMessageKind.HANDOVER, build_handover_trigger(self._fleet, role)
                )
        for agent in ranking.agents:
            if not (agent.role and (session := agent.agent_key) and (sign_input := agents.get(session))):
                continue
            occasions = {sign.sign: sign.occasion for sign in agent.signs if not sign.snoozed_until}
            # An agent that the pass cannot continue is left to its supervisor.
            is_reachable = sign_input.is_in_terminal and not sign_input.has_draft
            can_continue = self._config.continue_after_usage_limit and is_reachable
            if can_continue and get_limit_reset_time(sign_input.activity):
                if PROVIDER_FAILURE_SIGN in occasions:
                    kind = ControlMessageKind.USAGE_RESET
                    add_triggers(
                        session, kind, ControlTrigger(session, kind, occasions[PROVIDER_FAILURE_SIGN])
                    )
            elif agent.supervisor and not was_interrupted(sign_input):
                # The prose sign occurs only with a stop, and the review sign has its own message.
                # A budget is the operator's decision, and a continuation would spend more.
                signs = [sign for sign in occasions if sign not in (PROSE_SIGN, REVIEW_SIGN, BUDGET_SIGN)]
                sign_triggers = [ControlTrigger(session, sign, occasions[sign]) for sign in signs]
                add_triggers(agent.supervisor, ControlMessageKind.CONTINUATION, *sign_triggers)
            elif not agent.supervisor:
                sign_triggers = [
                    ControlTrigger(session, sign, self._compute_supervisor_occasion(agent))
                    for sign in (STOPPED_SIGN, LOOPING_SIGN)
                    if sign in occasions
                ]
                add_triggers(session, ControlMessageKind.CONTINUATION, *sign_triggers)
        return triggers

    def _compute_supervisor_occasion(self, supervisor: RankedAgent) -> str:
        """A reply to a continuation ends another turn, so only changed work is a new occasion."""
        items = list_open_items(self._fleet, supervisor.agent_key)
        return f"{zlib.crc32(repr((supervisor.terminal, items)).encode()):08x}"

    async def _plan_actions(
        self,
        session: str,
        triggers_by_kind: TriggersByKind,
        agents: SignInputsBySession,
        ranking: Ranking,
        rate_limits: ControlRateLimits,
        should_debounce: bool,
    ) -> list[ControlAction]:
        now, terminal = time.time(), agents[session].terminal
        blocking_delay = find_blocking_reason(agents[session], rate_limits, now)
        if refusal := self._dispatcher.find_message_refusal(terminal):
            blocking_delay = ControlDelay(refusal)
        if should_debounce and not blocking_delay:
            blocking_delay = _build_delay_until(
                self._failed_at.get(session, -math.inf) + _RETRY_DELAY_SECONDS, now
            )
        if should_debounce and blocking_delay:
            self._timer.schedule_in(blocking_delay.until - now)
            return []
        actions = []
        for kind, triggers in triggers_by_kind.items():
            progress_times = {
                trigger.session: get_last_progress_time(agents[trigger.session].activity, ())
                for trigger in triggers
            }
            enabled_at = get_control_enabled_at(self._home) or 0.0
            trigger_delays = await self._store.read(
                control.compute_delays, session, triggers, progress_times, enabled_at, rate_limits, now
            )
            if should_debounce:
                for trigger, delay in trigger_delays.items():
                    settled_at = self._trigger_times[trigger] + rate_limits.settle_seconds
                    trigger_delays[trigger] = delay or _build_delay_until(settled_at, now)
            if not trigger_delays:
                continue
            pending_delays = list(filter(None, trigger_delays.values()))
            earliest_delay = (
                min(pending_delays, key=attrgetter("until"))
                if len(pending_delays) == len(trigger_delays)
                else None
            )
            if delay := blocking_delay or earliest_delay:
                self._timer.schedule_in(delay.until - now)
            actions.append(
                ControlAction(
                    errand=kind,
                    session=session,
                    name=terminal.launch.name if terminal else None,
                    causes=tuple(trigger_delays),  # the text lists all, so none is sent again
                    text=self._build_text(kind, session, ranking),
                    withheld=delay.reason if delay else None,
                )
            )
            blocking_delay = blocking_delay or ControlDelay(f"its {kind} goes first")
        return actions

    def _build_text(self, kind: ControlMessageKind, session: str, ranking: Ranking) -> str:
        fleet = self._fleet
        if kind is ControlMessageKind.USAGE_RESET:
            return LIMIT_RESET_MESSAGE
        if kind is ControlMessageKind.HANDOVER:
            role = fleet.roles.get(session)
            return sanitize_text(build_handover_text(fleet, role)) if role else ""
        terminal = fleet.get_terminal(session)
        caller = Caller(terminal.launch.id if terminal else None, session)
        ranking = restrict_ranking(Principal(fleet, caller, self._config.supervisors_answer), ranking)
        return sanitize_text(format_continuation(ranking, session, list_open_items(fleet, session)))

    async def _deliver_action(self, actions: list[ControlAction], index: int) -> None:
        action = actions[index]
        targets = [self._fleet.get_target(action.session)]
        recipients = self._dispatcher.build_recipients(targets, action.text)
        plan = SendPlan(sender=OKO_SENDER, text=action.text, recipients=recipients)
        try:
            if action.session not in self._fleet.roles:
                raise Refusal("it has just lost its role")
            triggers = {action.session: action.causes}
            _, (result,) = await self._dispatcher.dispatch_send(plan, targets, triggers, action.errand)
        except Refusal as refusal:
            actions[index] = evolve(action, withheld=str(refusal))
        else:
            withheld_cause = None if result.delivery.is_successful else result.cause
            actions[index] = evolve(
                action, message=result.delivery_id, delivery=result.delivery, withheld=withheld_cause
            )
        if actions[index].withheld:
            self._failed_at[action.session] = trio.current_time()
            self._timer.schedule_in(_RETRY_DELAY_SECONDS)


def _build_delay_until(monotonic_deadline: float, now: float) -> ControlDelay | None:
    """`monotonic_deadline` is on trio's clock, and `now` is wall time."""
    remaining_seconds = monotonic_deadline - trio.current_time()
    return ControlDelay("it is too soon", now + remaining_seconds) if remaining_seconds > 0 else None
