"""Replaces each sign's action that the caller may not run with one that it may."""

from collections.abc import Iterable
from typing import Any

from attrs import evolve

from oko.actors.state.principal import Principal
from oko.actors.state.target import ResolvedTarget
from oko.core.attention.actions import SignAction
from oko.core.attention.ranking import RankedAgent, Ranking, Sign
from oko.core.roles import get_supervisor
from oko.core.screen_state import DialogKind
from oko.io.storage.codec import structure, unstructure

_READ_ONLY_METHODS = frozenset({"sessions.messages", "sessions.screen", "defects.show", "work.diff"})
_SUPERVISOR_METHODS = frozenset({"work.merge", "work.remove"})


def restrict_actions(principal: Principal, agents: Iterable[RankedAgent]) -> list[RankedAgent]:
    if principal.caller.is_operator:
        return list(agents)
    return [
        evolve(agent, signs=[_restrict_sign(principal, agent, sign) for sign in agent.signs])
        for agent in agents
    ]


def restrict_ranking(principal: Principal, ranking: Ranking) -> Ranking:
    return evolve(ranking, agents=restrict_actions(principal, ranking.agents))


def restrict_stored_ranking(principal: Principal, ranking: dict[str, Any]) -> dict[str, Any]:
    """`ranking` is JSON from a file or a ledger. A row that is no `RankedAgent` is left unchanged."""
    if principal.caller.is_operator:
        return ranking

    def restrict_row(row: dict[str, Any]) -> dict[str, Any]:
        try:
            agent = structure({key: row[key] for key in row.keys() - {"machine", "quiet"}}, RankedAgent)
        except ValueError:
            return row
        return row | {"signs": [unstructure(_restrict_sign(principal, agent, sign)) for sign in agent.signs]}

    return ranking | {"agents": [restrict_row(row) for row in ranking["agents"]]}


def _restrict_sign(principal: Principal, agent: RankedAgent, sign: Sign) -> Sign:
    fleet = principal.fleet
    is_remote, terminal = agent.agent_key in fleet.hosts.agents, fleet.terminals.get(agent.terminal or "")
    session = agent.agent_key if is_remote else agent.session
    target = ResolvedTarget(session or (terminal.launch.register_key if terminal else None), terminal)
    if (reason := _find_denial_reason(principal, target, sign.call.method if sign.call else None)) is None:
        return sign
    arguments = {"id": fleet.get_label(target.key)}
    if (terminal and (terminal.is_running or target.is_plain_program)) or (is_remote and agent.terminal):
        description, action = "screen", SignAction("sessions screen", arguments)
    elif agent.session is None and agent.terminal in fleet.workspaces:
        description, action = "worktree", SignAction("work list", {})
    else:
        description, action = "last messages", SignAction("sessions messages", arguments, {"last": 3})
    action_text = f"{reason}; this shows its {description}: {action.command}"
    return evolve(sign, action=action_text, command=action.command, call=action.call)


def _find_denial_reason(principal: Principal, target: ResolvedTarget, method: str | None) -> str | None:
    """None if the calling session may call `method` on `target`. `method` is None for `sessions attach`."""
    is_own_session = target.session is not None and principal.matches_caller_history(target.session)
    if method in _READ_ONLY_METHODS or (is_own_session and method in ("waits.interrupt", "work.done")):
        return None
    if is_own_session:
        return "This is your own session"
    if method == "work.budget":
        return "Only the operator may raise a budget, so tell them"
    supervisor = get_supervisor(principal.fleet.roles, target.session)
    if method in _SUPERVISOR_METHODS and not (supervisor and principal.matches_caller_history(supervisor)):
        return "You do not supervise it, so leave it to its supervisor or the operator"
    dialog = target.terminal.dialog if target.terminal else None
    may_answer = principal.supervisors_answer and not (dialog and dialog.kind is DialogKind.STARTUP)
    if method is None or (method == "sessions.answer" and not may_answer):
        return "Only the operator may answer it, so tell them"
    if method == "sessions.restart" and target.is_plain_program:
        return "Only the operator may run its command again, so tell them"
    if not principal.can_control(target):
        return "You neither supervise nor started it, so leave it to its supervisor or the operator"
    if method == "sessions.discard" and not (target.terminal and target.terminal.is_draft_from_oko):
        return "Only the operator may discard what a person typed, so tell them"
    return None
