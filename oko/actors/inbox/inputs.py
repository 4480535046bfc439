"""Collects one agent's `InboxInput` from the shared snapshots."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache

import trio
from msgspec.structs import replace

from oko.actors.state.fleet import FleetState
from oko.actors.state.principal import Principal
from oko.core.attention.ranking import Sign
from oko.core.attention.signs import OVERLAP_SIGN, STOPPED_SIGN
from oko.core.callers import Caller
from oko.core.errors import Refusal
from oko.core.inbox.agent_input import InboxInput
from oko.core.inbox.memory import AgentMemory
from oko.core.roles import get_supervisor
from oko.io.system.home import Home
from oko.io.transcripts.stores import transcript_exists
lazy from oko.io.terminal.journal import Journal

_EVIDENCE_REFRESH_SECONDS = 30.0
_MAX_SCREEN_LENGTH = 4000
_MAX_CACHED_SCREENS = 2048  # above the size of a fleet, or each refresh of the signs replays every journal


class InputBuilder:
    def __init__(self, home: Home, fleet: FleetState) -> None:
        self._home = home
        self._fleet = fleet
        self._operator_principal = Principal(fleet, Caller())
        self._signs_by_agent: dict[str, list[Sign]] = {}  # the unsnoozed ones, by agent
        self._evidence_refresh_at = -math.inf  # on trio's clock
        self._get_cached_screen = lru_cache(_MAX_CACHED_SCREENS)(self._replay_last_screen)

    def refresh_signs(self) -> list[str]:
        """Returns the agents whose signs changed.

        Each ranking rewrites the durations in every sign's evidence. That counts as a change at most once
        in _EVIDENCE_REFRESH_SECONDS.
        """
        ranking, previous_signs = self._fleet.ranking.get(""), self._signs_by_agent
        self._signs_by_agent = {
            agent.agent_key: list(agent.get_active_signs().values())
            for agent in (ranking.agents if ranking else ())
        }
        keys = self._signs_by_agent.keys() | previous_signs.keys()
        if trio.current_time() >= self._evidence_refresh_at:
            self._evidence_refresh_at = trio.current_time() + _EVIDENCE_REFRESH_SECONDS
            return list(keys)
        return [
            key
            for key in keys
            if _list_identities(self._signs_by_agent.get(key, ()))
            != _list_identities(previous_signs.get(key, ()))
        ]

    def build_input(self, key: str, memory: AgentMemory, since_time: float) -> InboxInput:
        fleet = self._fleet
        activity, terminal = fleet.activity.get(key), fleet.get_terminal(key)
        undelivered = fleet.undelivered.get(key, ())
        if (
            memory.retained_items
            and not activity
            and memory.transcript
            and not transcript_exists(memory.transcript)
        ):
            memory = replace(memory, retained_items=())
        if terminal is None and key in fleet.terminals:  # a plain program that was restarted
            memory = replace(memory, retained_items=())
        label = terminal.launch.name if terminal and terminal.is_running else key
        work = fleet.work.find_work_state(key)
        supervisor = get_supervisor(fleet.roles, key)
        return InboxInput(
            key=key,
            label=label,
            agent=fleet.build_agent(key),
            now=time.time(),
            since=since_time,
            memory=memory,
            activity=activity,
            terminal=terminal,
            reported_status=fleet.reported_statuses.get(key),
            has_work=bool(
                fleet.open_work.get(key)
                or fleet.open_tasks.get(key)
                or (work and work.has_changed_since_done)
            ),
            work=work,
            is_overlap_listed=all(
                overlap.key < key and get_supervisor(fleet.roles, overlap.key) == supervisor
                for overlap in fleet.work.list_overlaps(key, work)
            ),
            was_switched_away=terminal is None and fleet.has_run_in_terminal(key),
            signs=()
            if key in fleet.hosts.agents
            else self._signs_by_agent.get(key, ()),  # its host lists them
            undelivered=undelivered,
            retry_commands={
                failure.id: self._operator_principal.format_retry(failure, label) for failure in undelivered
            },
            get_last_screen=self._get_last_screen,
        )

    def _get_last_screen(self, terminal_id: str) -> str:
        try:
            return self._get_cached_screen(terminal_id)
        except Refusal as refusal:
            return f"({refusal})"

    def _replay_last_screen(self, terminal_id: str) -> str:
        with closing(Journal(self._home.get_path("terminals", terminal_id)).replay_screen()) as screen:
            return screen.get_text().strip("\n")[-_MAX_SCREEN_LENGTH:]


def _list_identities(signs: Sequence[Sign]) -> list[tuple[str, ...]]:
    """Includes the evidence of the signs that describe a checkout."""
    return [
        (sign.sign, sign.occasion, sign.action, sign.evidence * (sign.sign in (STOPPED_SIGN, OVERLAP_SIGN)))
        for sign in signs
    ]
