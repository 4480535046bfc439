"""Handlers for the instructions that executors hold."""

from collections.abc import Iterable

from attrs import evolve, frozen

from oko.actors.governance.settlement import SettlementActor, was_interrupted_by_exit
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import Ref
from oko.actors.state.fleet import FleetState
from oko.api.defects import IdWithReasonRequest, RecordIdRequest
from oko.api.instructions import (
    Instructions,
    ListInstructionsRequest,
    ListInstructionsResponse,
    SettleInstructionRequest,
)
from oko.core.delivery.records import Instruction, InstructionState
from oko.core.errors import Refusal, UsageError
from oko.core.governance.defects import validate_note_lengths
from oko.io.model.settings import load_model_settings
from oko.io.registers import defects, instructions
from oko.io.system.home import Home
from oko.service.context import RequestContext
from oko.service.registry import handles
from oko.service.resolver import SessionResolver


@frozen
class InstructionsHandlers:
    _home: Home
    _fleet: FleetState
    _store: RegisterStore
    _resolver: SessionResolver
    _settlement_actor: Ref[SettlementActor]

    @handles(Instructions.list)
    async def list_instructions(
        self, context: RequestContext, request: ListInstructionsRequest
    ) -> ListInstructionsResponse:
        session = await self._resolver.resolve_filter(request.session)
        if request.defect:
            # Refuses an unknown id instead of returning an empty list.
            await self._store.read(defects.get_defect, request.defect)
        records = await self._store.read(
            instructions.list_instructions, session, request.defect, request.state, request.query_limit
        )
        return ListInstructionsResponse(*request.apply_limit(self._add_pending_reasons(records)))

    @handles(Instructions.show)
    async def show_instruction(self, context: RequestContext, request: RecordIdRequest) -> Instruction:
        instruction = await self._store.read(instructions.get_instruction, request.id)
        return self._add_pending_reasons([instruction])[0]

    @handles(Instructions.retract)
    async def retract_instruction(self, context: RequestContext, request: IdWithReasonRequest) -> Instruction:
        await self._read_own_instruction(context, request.id, "retract")
        validate_note_lengths(request.reason)
        caller_name = context.caller.name
        reason = request.reason or f"retracted by {caller_name}"
        return await self._store.write(
            instructions.judge_instruction, request.id, InstructionState.RETRACTED, caller_name, reason
        )

    @handles(Instructions.settle)
    async def settle_instruction(
        self, context: RequestContext, request: SettleInstructionRequest
    ) -> Instruction:
        if request.as_ in (InstructionState.PENDING, InstructionState.RETRACTED):
            raise UsageError(f"oko instructions settle --as takes acted or ignored; got {request.as_}")
        if request.reason and not request.as_:
            raise UsageError("oko instructions settle --reason requires --as; the model gives its own")
        validate_note_lengths(request.reason)
        instruction = await self._read_own_instruction(context, request.id, "settle")
        caller_name = context.caller.name
        if request.as_:
            reason = request.reason or f"judged by {caller_name}"
            return await self._store.write(
                instructions.judge_instruction, request.id, request.as_, caller_name, reason
            )
        instructions.require_not_retracted(instruction)
        try:
            return await self._settlement_actor.ask(SettlementActor.settle_instruction, instruction)
        except Refusal as refusal:
            raise Refusal(
                f"the model cannot judge instruction {instruction.id}, "
                f"but {_format_manual_hint(instruction)}: {refusal}"
            ) from refusal

    def _add_pending_reasons(self, records: Iterable[Instruction]) -> list[Instruction]:
        """Sets `reason` on each pending instruction that no model will judge."""
        idle_reason = self._explain_idle_model()

        def add_reason(instruction: Instruction) -> Instruction:
            if instruction.state is not InstructionState.PENDING:
                return instruction
            if idle_reason:
                return evolve(instruction, reason=f"{idle_reason}; {_format_manual_hint(instruction)}")
            if not instruction.reason and was_interrupted_by_exit(self._fleet, instruction):
                hint = f"`oko instructions settle {instruction.id}` has the model judge what it did"
                return evolve(instruction, reason=f"its agent ended in the middle of a turn; {hint}")
            return instruction

        return list(map(add_reason, records))

    def _explain_idle_model(self) -> str | None:
        try:
            settings = load_model_settings(self._home)
        except Refusal as refusal:
            return str(refusal)
        if settings is None:
            return "no model is set to judge it"
        return None if settings.daily_unasked else "the model is not called unasked"

    async def _read_own_instruction(
        self, context: RequestContext, instruction_id: str, verb: str
    ) -> Instruction:
        instruction = await self._store.read(instructions.get_instruction, instruction_id)
        if not context.can_act_as(instruction.sender):
            raise context.build_forbidden_error(
                f"{verb} instruction {instruction.id}, which {instruction.sender} sent"
            )
        return instruction


def _format_manual_hint(instruction: Instruction) -> str:
    return f"its sender can, with `oko instructions settle {instruction.id} --as acted|ignored`"
