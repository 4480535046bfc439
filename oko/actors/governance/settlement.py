"""Has the model evaluate each instruction once the turn that received it has ended."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import trio
from attrs import Factory, define

from oko.actors.model import ModelClient
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Actor, DirtyKeySet, detached
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Transcripts
from oko.actors.transcripts.tailer import READ_TIMEOUT_SECONDS
from oko.core.delivery.records import Instruction, InstructionState
from oko.core.delivery.state import DeliveryStatus
from oko.core.entries import TranscriptSource
from oko.core.errors import Refusal
from oko.core.governance.settlement import SETTLEMENT_PROMPT, TurnSummary
from oko.core.program_summary import describe_missing_transcript
from oko.core.text import truncate_to_line
from oko.core.transcripts.activity import Activity
from oko.core.transcripts.events import TurnEnd
from oko.io.index.workers import WorkerPool
from oko.io.model.settings import load_model_settings
from oko.io.registers import instructions
from oko.io.system.home import Home
from oko.io.transcripts.turns import read_message_turns

_DEBOUNCE_SECONDS = 0.25  # so that a fan-out finishes first
_PROOF_WAIT_SECONDS = 2.0
_RETRY_DELAYS_SECONDS = (30.0, 600.0, 6 * 3600.0, 24 * 3600.0, math.inf)  # 24 h outlasts a daily cap
_MAX_CONCURRENCY = 8


@define(eq=False)
class SettlementActor(Actor):
    ask_timeout_seconds = READ_TIMEOUT_SECONDS

    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _transcripts: Transcripts
    _model_client: ModelClient
    _workers: WorkerPool = Factory(WorkerPool)
    _dirty_sessions: DirtyKeySet = Factory(DirtyKeySet)
    _capacity_limiter: trio.CapacityLimiter = Factory(lambda: trio.CapacityLimiter(_MAX_CONCURRENCY))
    _claimed_ids: set[str] = Factory(set)  # instructions in progress, awaiting a retry, or abandoned
    _failure_counts: Counter[str] = Factory(Counter)
    _retry_requested: trio.Event = Factory(trio.Event)
    _unproved_ids: set[str] = Factory(set)
    _coordinates: dict[str, int] = Factory(dict)
    # The coordinate at which each turn was last seen open.
    _open_turn_coordinates: dict[str, int] = Factory(dict)

    async def start(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._workers.stop_idle_workers)

    def start_background_tasks(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self._watch_turns, nursery)

    @detached
    async def settle_instruction(self, instruction: Instruction) -> Instruction:
        """Settles `instruction` on request, regardless of the session's role."""
        if instruction.delivery is DeliveryStatus.UNCONFIRMED:
            label = self._fleet.get_label(instruction.session)
            raise Refusal(describe_missing_transcript(label, "has no turn for the model to judge"))
        if instruction.number is None:
            raise Refusal(f"its text is {instruction.delivery}, and has not been seen in the transcript")
        if (activity := await self._transcripts.load_activity(instruction.taken_by)) is None:
            label = self._fleet.get_label(instruction.taken_by)
            raise Refusal(f"session {label} has no transcript on this machine")
        turn = _get_turn(instruction, await self._read_turns(activity, [instruction]))
        if turn.end is None and was_interrupted_by_exit(self._fleet, instruction):
            turn.end = TurnEnd.INTERRUPTED
        if turn.end is None:
            raise Refusal("the turn that took it has not ended")
        return await self._settle_with_model(instruction, turn, is_background=False)

    def retry_pending_instructions(self) -> None:
        """Call when the model was set or has responded: pending instructions are retried immediately."""
        self._failure_counts.clear()
        self._retry_requested.set()
        self._retry_requested = trio.Event()
        self._mark_all_dirty()

    def _mark_all_dirty(self) -> None:
        for session in self._fleet.roles:
            self._dirty_sessions.add_key(session)

    async def _watch_turns(self, nursery: trio.Nursery) -> None:
        fleet = self._fleet
        with (
            fleet.activity.subscribe(self._dirty_sessions.add_key),
            fleet.open_work.subscribe(self._dirty_sessions.add_key),
        ):
            self._mark_all_dirty()
            while True:
                await self._dirty_sessions.wait()
                await trio.sleep(_DEBOUNCE_SECONDS)
                if sessions := list(filter(self._has_turn_changed, self._dirty_sessions.drain_keys())):
                    with suppress(Refusal):  # commands report a corrupt model file or register
                        await self._schedule_pending_instructions(sessions, nursery)

    async def _schedule_pending_instructions(self, sessions: list[str], nursery: trio.Nursery) -> None:
        if not ((settings := load_model_settings(self._home)) and settings.daily_unasked):
            return
        claimed_ids = set(self._claimed_ids)  # these may be settled before the read returns
        pending_by_session = await self._store.read(
            instructions.list_pending_instructions, sessions, settings.set_at or ""
        )
        for session, pending_instructions in pending_by_session.items():
            unclaimed_instructions = [
                instruction for instruction in pending_instructions if instruction.id not in claimed_ids
            ]
            self._schedule_settlements(session, unclaimed_instructions, nursery)

    def _has_turn_changed(self, session: str) -> bool:
        """False while the same turn continues with no new message."""
        fleet = self._fleet
        if session not in fleet.roles or (activity := fleet.activity.get(session)) is None:
            return False
        previous_coordinate, self._coordinates[session] = self._coordinates.get(session), activity.coordinate
        return not activity.turn_open or activity.coordinate != previous_coordinate

    def _schedule_settlements(
        self, session: str, pending_instructions: Sequence[Instruction], nursery: trio.Nursery
    ) -> None:
        if (activity := self._fleet.activity.get(session)) is None:
            return
        # The transcript may show a turn's end before the register has the proof of its message.
        unproved_ids = {instruction.id for instruction in pending_instructions if instruction.number is None}
        if not (activity.turn_open or unproved_ids <= self._unproved_ids):
            nursery.start_soon(self._recheck_after_delay, session, _PROOF_WAIT_SECONDS)
            self._unproved_ids |= unproved_ids
        if due_instructions := [
            instruction
            for instruction in pending_instructions
            if self._may_need_settlement(instruction, activity)
        ]:
            self._claimed_ids.update(instruction.id for instruction in due_instructions)
            nursery.start_soon(self._settle_in_background, activity, due_instructions, nursery)

    def _may_need_settlement(self, instruction: Instruction, activity: Activity) -> bool:
        if instruction.number is None or instruction.id in self._claimed_ids:
            return False
        # A later message may have started another turn, or joined this one: only the transcript shows which.
        open_turn_coordinate = self._open_turn_coordinates.get(instruction.id, instruction.number)
        return not activity.turn_open or activity.coordinate > open_turn_coordinate

    async def _settle_in_background(
        self, activity: Activity, due_instructions: Sequence[Instruction], nursery: trio.Nursery
    ) -> None:
        async with self._capacity_limiter:
            turns: dict[int, TurnSummary] | None = None
            for instruction in due_instructions:
                try:
                    turns = turns or await self._read_turns(activity, due_instructions)
                    await self._settle_if_ended(instruction, _get_turn(instruction, turns), activity)
                except Refusal as refusal:
                    self._failure_counts[instruction.id] += 1
                    delay_seconds = _RETRY_DELAYS_SECONDS[self._failure_counts[instruction.id] - 1]
                    nursery.start_soon(
                        self._recheck_after_delay, activity.session, delay_seconds, instruction.id
                    )
                    with suppress(Refusal):
                        await self._store.write(
                            instructions.record_undecided_reason, instruction.id, str(refusal)
                        )
        if self._fleet.activity.get(activity.session) is not activity:
            self._dirty_sessions.add_key(activity.session)

    async def _settle_if_ended(self, instruction: Instruction, turn: TurnSummary, activity: Activity) -> None:
        self._unproved_ids.discard(instruction.id)
        self._open_turn_coordinates.pop(instruction.id, None)
        if turn.end is None:
            self._open_turn_coordinates[instruction.id] = activity.coordinate
        elif turn.end is TurnEnd.FAILED:
            reason = "its turn ended on a provider failure, which is not the agent's doing"
            await self._store.write(instructions.record_undecided_reason, instruction.id, reason)
            if activity.coordinate > (instruction.number or 0):
                return  # until a later message, the harness's own retry could resume that turn
        else:
            await self._settle_with_model(instruction, turn, is_background=True)
        self._claimed_ids.discard(instruction.id)

    async def _recheck_after_delay(
        self, session: str, delay_seconds: float, instruction_id: str = ""
    ) -> None:
        with trio.move_on_after(delay_seconds):
            await self._retry_requested.wait()
        self._claimed_ids.discard(instruction_id)
        self._dirty_sessions.add_key(session)

    async def _read_turns(
        self, activity: Activity, requested_instructions: Sequence[Instruction]
    ) -> dict[int, TurnSummary]:
        inventory = self._transcripts.inventory
        all_sources = inventory.list_sources(activity.session)
        sources = [source for source in all_sources if source.path != activity.transcript]
        sources.append(TranscriptSource(activity.transcript, activity.harness, activity.session))
        numbers = {instruction.number for instruction in requested_instructions if instruction.number}
        size_bytes = inventory.get_total_bytes(activity.session)
        return await self._workers.run_job(partial(read_message_turns, sources, numbers), size_bytes)

    async def _settle_with_model(
        self, instruction: Instruction, turn: TurnSummary, *, is_background: bool
    ) -> Instruction:
        response = await self._model_client.query_model(
            SETTLEMENT_PROMPT,
            turn.build_evidence(instruction.text.removeprefix(instruction.opening)),
            background_sessions=[instruction.taken_by] if is_background else None,
        )
        state, reason = InstructionState(response.verdict), truncate_to_line(response.reason, 500)
        return await self._store.write(instructions.settle_by_model, instruction, state, reason)


def was_interrupted_by_exit(fleet: FleetState, instruction: Instruction) -> bool:
    """Whether the agent exited during a turn, whose end no transcript will then record."""
    activity, terminal = fleet.activity.get(instruction.taken_by), fleet.get_terminal(instruction.taken_by)
    return bool(activity and activity.turn_open and terminal and not terminal.is_running)


def _get_turn(instruction: Instruction, turns: Mapping[int, TurnSummary]) -> TurnSummary:
    if turn := turns.get(instruction.number or 0):
        return turn
    raise Refusal(f"the transcript of {instruction.taken_by} no longer holds message {instruction.number}")
