"""`sessions.ask`: sends a question, then waits for each agent's answer independently."""

import math
import time
from contextlib import ExitStack

import trio
from attrs import Factory, evolve, frozen

from oko.actors.delivery.reply_waiter import ChangeRouter, ReplyWaiter
from oko.actors.registers.store import RegisterStore
from oko.actors.state.fleet import FleetState
from oko.actors.state.target import ResolvedTarget
from oko.actors.transcripts import Transcripts
from oko.api.ask import (
    AgentReply,
    AskOperations,
    AskRequest,
    AskResponse,
    FailedQuestion,
    validate_ask_request,
)
from oko.api.send import SendRequest
from oko.core.delivery.questions import Answered, Unanswered, describe_progress
from oko.core.delivery.records import DeliveryRecord
from oko.core.delivery.wait_graph import WaitGraph
from oko.core.errors import Refusal
from oko.core.inbox.operator_events import OperatorReadAnswer
from oko.core.program_summary import describe_missing_transcript
from oko.core.roles import is_peer_key
from oko.core.shell import quote_identifier
from oko.core.text import format_duration
from oko.io.index.workers import WorkerPool
from oko.io.registers import deliveries
from oko.service.context import RequestContext
from oko.service.handlers.send import SendHandlers
from oko.service.handlers.session_wait import MAX_SESSION_WAIT_SECONDS
from oko.service.registry import handles
from oko.service.resolver import SessionResolver

_DEADLOCK_OUTCOME = Unanswered(
    "it is waiting for your answer, or for an agent that is, and gets this question after your turn ends",
    is_pending=True,
)


@frozen
class AskHandlers:
    _fleet: FleetState
    _store: RegisterStore
    _transcripts: Transcripts
    _resolver: SessionResolver
    _send_handlers: SendHandlers
    _wait_graph: WaitGraph = Factory(WaitGraph)

    @handles(AskOperations.ask)
    async def ask_agents(self, context: RequestContext, request: AskRequest) -> AskResponse:
        """An agent that does not answer is a row under `failed`, so that the other answers are returned."""
        validate_ask_request(request)
        timeout_seconds = min(
            request.timeout, math.inf if context.caller.is_operator else MAX_SESSION_WAIT_SECONDS
        )
        deadline, response = trio.current_time() + timeout_seconds, AskResponse()
        stored_records = [
            await self._store.read(deliveries.get_delivery, raw_id) for raw_id in request.messages
        ]
        targets = [] if request.messages else await self._resolve_targets(context, request, response.failed)
        keys = [record.target or record.terminal or "" for record in stored_records] or [
            target.key for target in targets
        ]
        rows: dict[str, AgentReply | FailedQuestion] = {}
        read_events: list[OperatorReadAnswer | None] = []
        workers, router = WorkerPool(), ChangeRouter(self._fleet)

        async def collect_row(record: DeliveryRecord, registration: ExitStack, can_wait: bool) -> None:
            waiter = ReplyWaiter(self._fleet, self._store, self._transcripts, workers, router, record)
            with registration:
                outcome = await waiter.wait_for_outcome(deadline if can_wait else -math.inf)
            cause = f"no answer within {format_duration(timeout_seconds)}: {describe_progress(waiter.reply)}"
            default_outcome = Unanswered(cause, is_pending=True) if can_wait else _DEADLOCK_OUTCOME
            rows[record.id] = self._build_row(context, waiter, outcome or default_outcome)
            if isinstance(outcome, Answered) and context.caller.is_operator:
                read_events.append(self._build_read_event(waiter.record))

        with ExitStack() as stack:
            waits = []
            for key in keys:  # before the send, since a target may ask back before the delivery is proved
                registration = stack.enter_context(ExitStack())
                can_wait = registration.enter_context(
                    self._wait_graph.register_wait(context.caller.name, key)
                )
                waits.append((registration, can_wait))
            with trio.CancelScope(shield=True):  # a disconnect must not leave a delivery half done
                records = await self._send_question(context, request, targets) if targets else stored_records
            async with trio.open_nursery() as background_nursery:
                background_nursery.start_soon(workers.stop_idle_workers)
                await background_nursery.start(router.run)
                async with trio.open_nursery() as nursery:
                    for record, wait in zip(records, waits, strict=True):
                        nursery.start_soon(collect_row, record, *wait)
                background_nursery.cancel_scope.cancel()
        for row in (rows[record.id] for record in records):
            if isinstance(row, AgentReply):
                response.replies.append(row)
            else:
                response.failed.append(row)
        for event in filter(None, read_events):
            self._fleet.operator_events.publish_event(event)  # so the answer is not unread in the inbox
        return response

    def _build_read_event(self, record: DeliveryRecord) -> OperatorReadAnswer | None:
        """The answer lies between the question and the next message."""
        activity = self._fleet.activity.get(record.target or "")
        times_by_number = {message.number: message.at for message in activity.received} if activity else {}
        if not (record.target and record.number and record.number in times_by_number):
            return None
        return OperatorReadAnswer(
            record.target, times_by_number[record.number], times_by_number.get(record.number + 1, time.time())
        )

    async def _resolve_targets(
        self, context: RequestContext, request: AskRequest, failures: list[FailedQuestion]
    ) -> list[ResolvedTarget]:
        """Appends to `failures` each agent that is unknown, or that the caller may not send to."""
        candidates: list[ResolvedTarget] = []
        if request.executors_of is not None:
            candidates += await self._send_handlers.list_executor_targets(
                self._fleet.roles, request.executors_of
            )
        for raw_id in dict.fromkeys(request.ids):
            try:
                candidates.append(await self._resolver.resolve_target(raw_id))
            except Refusal as refusal:
                failures.append(FailedQuestion(name=raw_id, cause=str(refusal)))
        targets = []
        for target in {candidate.key: candidate for candidate in candidates}.values():
            try:
                context.require_send_to(target)
                if target.is_plain_program:
                    label = self._fleet.get_label(target.key)
                    consequence = f"cannot know its answer, and sent nothing; use `oko send {label}`"
                    raise Refusal(describe_missing_transcript(label, consequence))
                if is_peer_key(target.key):
                    raise Refusal(
                        f"{self._fleet.get_label(target.key)} is on another machine, so its answer cannot be "
                        "read here; send it the question with `oko send`, and it replies with a message"
                    )
                targets.append(target)
            except Refusal as refusal:
                name = target.terminal.launch.name if target.terminal else None
                session = None if target.is_plain_program else target.session
                failures.append(FailedQuestion(session=session, name=name, cause=str(refusal)))
        return targets

    async def _send_question(
        self, context: RequestContext, request: AskRequest, targets: list[ResolvedTarget]
    ) -> list[DeliveryRecord]:
        send_request = SendRequest(text=request.text, text_of=request.text_of, submit=True)
        records = []
        for result in await self._send_handlers.send_question(context, send_request, targets):
            record = await self._store.read(deliveries.get_delivery, result.delivery_id)
            if result.store_error:
                record = evolve(record, delivery=result.delivery, cause=result.cause, number=result.number)
            records.append(record)
        return records

    def _build_row(
        self, context: RequestContext, waiter: ReplyWaiter, outcome: Answered | Unanswered
    ) -> AgentReply | FailedQuestion:
        record, status = waiter.record, waiter.get_status()
        name = status.launch.name if status else None
        if isinstance(outcome, Answered):
            return AgentReply(record.target, name, record.id, outcome.text)
        target = ResolvedTarget.from_terminal(status) if status else ResolvedTarget(record.target, None)
        wait_command = f"oko ask --message {record.id}"
        return FailedQuestion(
            session=record.target,
            name=name,
            message=record.id,
            cause=outcome.cause,
            pending=outcome.is_pending,
            command=wait_command if outcome.is_pending else self._format_retry(context, target, record.id),
            text=(waiter.reply.text or None) if waiter.reply else None,
        )

    def _format_retry(self, context: RequestContext, target: ResolvedTarget, message_id: str) -> str | None:
        """None if the caller may not run the command."""
        label = quote_identifier(self._fleet.get_label(target.key))
        command = f"oko ask {label} --text-of {message_id}"
        if self._fleet.is_running(target.key):
            return command if context.can_send_to(target) else None
        return f"oko sessions resume {label} && {command}" if context.can_control(target) else None
