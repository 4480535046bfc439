"""Evaluates each agent's signs, and ranks the agents."""

import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from attrs import evolve, fields_dict, frozen

from oko.core.agent_key import AgentKeyMixin
from oko.core.agents import Agent
from oko.core.attention import RANKING_FORMAT
from oko.core.attention.actions import MethodCall
from oko.core.attention.declaration import AttentionDeclaration, DeclaredSign
from oko.core.attention.norms import COMMIT_NORMS_KEY
from oko.core.attention.sign_input import EvaluationContext, SignInput, SignMatch
from oko.core.attention.signs import SIGN_RULES
from oko.core.attention.snoozes import Snooze
from oko.core.entries import ReadError
from oko.core.program_summary import StateBasis
from oko.core.roles import RoleName
from oko.core.terminals import AgentState
from oko.core.times import format_time

type SignKey = tuple[str | None, str, str]  # the terminal or session, the sign's name, and its occasion


@frozen
class Sign:
    sign: str
    evidence: str
    action: str
    command: str
    call: MethodCall | None  # the API equivalent of `command`; None if that needs a terminal
    occasion: str  # stays the same while only the durations in the evidence grow
    snoozed_until: str | None = None


@frozen(kw_only=True)
class AgentIdentity(AgentKeyMixin):
    """The fields that identify an agent in a ranking or a notification."""

    session: str | None
    name: str | None
    terminal: str | None
    title: str | None
    role: RoleName | None
    supervisor: str | None
    model: str | None
    state: AgentState


def get_identity_fields(agent: Agent | AgentIdentity) -> dict[str, Any]:
    return {name: getattr(agent, name) for name in fields_dict(AgentIdentity)}


@frozen(kw_only=True)
class RankedAgent(AgentIdentity):
    silent_seconds: int
    signs: Sequence[Sign]
    snoozed: bool  # all of its signs are snoozed
    state_basis: StateBasis | None = None  # of a running plain program

    def get_active_signs(self) -> dict[SignKey, Sign]:
        """Returns the unsnoozed signs by key. A key that was absent before indicates a new sign."""
        agent = self.terminal or self.session
        return {(agent, sign.sign, sign.occasion): sign for sign in self.signs if not sign.snoozed_until}


@frozen(kw_only=True)
class Ranking:
    version: int = RANKING_FORMAT
    at: str
    examined: int
    agents: Sequence[RankedAgent]
    unread: Sequence[ReadError]
    activity_since: str
    activity_unread: Sequence[ReadError]


@frozen(kw_only=True)
class SignEvaluation:
    signs: tuple[Sign, ...]
    undeclared_signs: tuple[str, ...]  # active, but absent from the declaration
    changes_at: float  # when it may change without new input
    norms: frozenset[str]  # a change to one of these norms also invalidates it
    comparison_key: tuple[object, ...]  # the key compared to detect a change; empty if no sign is active


def get_evaluation_deadline(sign_input: SignInput, declaration: AttentionDeclaration) -> float:
    """Returns when the agent drops out of the policy pass, absent further events."""
    if (
        sign_input.is_in_terminal
        or sign_input.registered_waits
        or sign_input.undelivered
        or sign_input.overlaps
    ):
        return math.inf
    if sign_input.work and sign_input.work.workspace.worktree:
        return math.inf
    if (sign_input.role and sign_input.has_work) or sign_input.state is AgentState.DIALOG:
        return math.inf
    if sign_input.state is AgentState.ENDED and sign_input.reports:
        return max(report.at for report in sign_input.reports) + 3600 * declaration.live_hours
    if sign_input.state is AgentState.ENDED or sign_input.activity is None:
        return -math.inf
    hours = declaration.live_hours if sign_input.role else declaration.unattended_hours
    return sign_input.activity.last_at + 3600 * hours


def evaluate_signs(
    sign_input: SignInput, context: EvaluationContext, deadline: float = math.inf
) -> SignEvaluation:
    declaration = context.declaration
    matches: dict[str, SignMatch] = {}
    for name, rule in SIGN_RULES.items():
        result = rule(sign_input, context)
        if isinstance(result, SignMatch):
            matches[name], deadline = result, min(deadline, result.until)
        elif result:
            deadline = min(deadline, result.timestamp)
    signs = tuple(
        _build_sign(declared_sign, matches.pop(declared_sign.sign), declaration)
        for declared_sign in declaration.signs
        if declared_sign.sign in matches
    )
    activity = sign_input.activity
    calls = (*activity.running, *activity.background) if activity else ()
    norms = {*(call.shape, call.tool, call.background_shape) for call in calls}
    if sign_input.has_work or (activity and activity.repeats):
        norms.add(COMMIT_NORMS_KEY)
    sign_identities = (*((sign.sign, sign.action, sign.occasion) for sign in signs), *matches)
    agent_state = (
        sign_input.state,
        sign_input.role,
        sign_input.supervisor,
        tuple(sign_input.open_work),
        tuple(sign_input.open_tasks),
        tuple(message.id for message in sign_input.undelivered),
        sign_input.state is AgentState.DIALOG and tuple(call.id for call in calls),  # may be written later
        sign_input.work and sign_input.work.describe_changes(),
        tuple(sign_input.overlaps),
    )
    return SignEvaluation(
        signs=signs,
        undeclared_signs=tuple(matches),
        changes_at=deadline,
        norms=frozenset(norms),
        comparison_key=sign_identities and (*sign_identities, *agent_state),
    )


def _build_sign(declared_sign: DeclaredSign, match: SignMatch, declaration: AttentionDeclaration) -> Sign:
    command = match.action.command
    action_text = declared_sign.actions.get(match.case) or declaration.actions.get(match.case, "Run")
    occasion = f"{zlib.crc32(ascii(match.occasion).encode()):08x}"
    return Sign(
        declared_sign.sign, match.evidence, f"{action_text}: {command}", command, match.action.call, occasion
    )


def find_unknown_signs(declaration: AttentionDeclaration) -> list[ReadError]:
    template = "it declares the sign “{}”, which Oko does not have; the signs are " + ", ".join(SIGN_RULES)
    return [
        ReadError("declarations/attention.json", template.format(declared_sign.sign))
        for declared_sign in declaration.signs
        if declared_sign.sign not in SIGN_RULES
    ]


def apply_snoozes(evaluation: SignEvaluation, snoozes: Iterable[Snooze], now: float) -> SignEvaluation:
    """`snoozes` must belong to the evaluated agent."""
    expiry_times = {
        (snooze.sign, snooze.occasion): snooze.expires_at for snooze in snoozes if snooze.expires_at > now
    }
    if not expiry_times:
        return evaluation
    signs = tuple(
        evolve(sign, snoozed_until=format_time(expires_at))
        if (expires_at := expiry_times.get((sign.sign, sign.occasion)))
        else sign
        for sign in evaluation.signs
    )
    comparison_key = evaluation.comparison_key and (
        *evaluation.comparison_key,
        *(sign.snoozed_until for sign in signs),
    )
    changes_at = min(evaluation.changes_at, *expiry_times.values())
    return evolve(evaluation, signs=signs, changes_at=changes_at, comparison_key=comparison_key)


def rank_agents(
    flagged_agents: Iterable[tuple[Agent, Sequence[Sign]]], declaration: AttentionDeclaration
) -> list[RankedAgent]:
    """Sorts by highest sign priority, then sign count, then silence duration. Snoozed signs sort last."""
    priorities = {declared_sign.sign: index for index, declared_sign in enumerate(declaration.signs)}
    agents = [
        RankedAgent(
            **get_identity_fields(agent),
            silent_seconds=agent.silent_seconds,
            signs=signs,
            snoozed=all(sign.snoozed_until for sign in signs),
            state_basis=agent.state_basis,
        )
        for agent, signs in flagged_agents
    ]

    def get_sort_key(agent: RankedAgent) -> tuple[bool, int, int, int, str]:
        signs = [sign for sign in agent.signs if agent.snoozed or not sign.snoozed_until]
        name = agent.name or agent.session or ""
        return agent.snoozed, priorities[signs[0].sign], -len(signs), -agent.silent_seconds, name

    return sorted(agents, key=get_sort_key)


def select_declared_signs(signs: Iterable[Sign], declaration: AttentionDeclaration) -> list[Sign]:
    declared_names = {declared_sign.sign for declared_sign in declaration.signs}
    return [sign for sign in signs if sign.sign in declared_names]
