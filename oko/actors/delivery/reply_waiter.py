"""Waits for agents' answers to messages, without polling."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import trio
from attrs import define, field

from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import WakeupTimer
from oko.actors.state.fleet import FleetState
from oko.actors.transcripts import Transcripts
from oko.core.change_events import ChangeEvent
from oko.core.delivery.questions import INTERRUPTED_OUTCOME, Answered, Unanswered, evaluate_question
from oko.core.delivery.records import DeliveryRecord
from oko.core.errors import Refusal
from oko.core.terminals import AgentState, TerminalStatus
from oko.core.transcripts.replies import ReplyAccumulator
from oko.io.index.workers import WorkerPool
from oko.io.registers import deliveries
from oko.io.system.timeouts import Timeouts
from oko.io.transcripts.replies import ReplyReader

_MAX_RECORD_BACKLOG = 1 << 16


class ChangeRouter:
    """One subscription for all the waiters of a request, so that a change costs the same for any number."""

    def __init__(self, fleet: FleetState) -> None:
        self._fleet = fleet
        self._waiters: defaultdict[str, set[ReplyWaiter]] = defaultdict(set)  # by message, agent and terminal

    def add_waiter(self, waiter: ReplyWaiter, keys: Iterable[str | None]) -> None:
        for key in filter(None, keys):
            self._waiters[key].add(waiter)

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        def wake_waiters(key: str) -> None:
            for waiter in self._waiters.get(key, ()):
                waiter.schedule_check()

        def is_awaited_record(event: ChangeEvent) -> bool:
            return isinstance(event.record, DeliveryRecord) and event.record.id in self._waiters

        fleet = self._fleet
        with (
            fleet.change_events.subscribe(
                backlog=_MAX_RECORD_BACKLOG, event_filter=is_awaited_record
            ) as events,
            fleet.subscribe(wake_waiters),
            fleet.terminals.subscribe(wake_waiters),
        ):
            task_status.started()
            async for event in events:
                assert isinstance(event.record, DeliveryRecord)
                for waiter in self._waiters[event.record.id]:
                    waiter.update_record(event.record)


@define(eq=False)
class ReplyWaiter:
    _fleet: FleetState
    _store: RegisterStore
    _transcripts: Transcripts
    _workers: WorkerPool
    _router: ChangeRouter
    record: DeliveryRecord
    _reply_reader: ReplyReader | None = field(default=None, init=False)
    _timer: WakeupTimer = field(factory=WakeupTimer, init=False)
    _idle_since: float = field(default=math.inf, init=False)  # on trio's clock, while its turn has no end

    @property
    def reply(self) -> ReplyAccumulator | None:
        return self._reply_reader.reply if self._reply_reader else None

    def get_status(self) -> TerminalStatus | None:
        """The terminal that runs the message's session, or else the one that the message was sent to."""
        fleet, record = self._fleet, self.record
        return fleet.get_terminal(record.target) or fleet.terminals.get(record.terminal or "")

    async def wait_for_outcome(self, deadline: float) -> Answered | Unanswered | None:
        """Returns None at `deadline`, on trio's clock. It checks at least once."""
        try:
            if (record := self.record).delivery.is_pending:
                self._router.add_waiter(self, [record.id])
                # Through the register: a transaction from before the subscription has no events.
                stored_record = await self._store.write(deliveries.get_delivery, record.id)
                if self.record is record:  # otherwise the router already delivers its changes
                    self.record = stored_record
            while not (outcome := await self._check_outcome()) and trio.current_time() < deadline:
                with trio.move_on_at(deadline):
                    await self._timer.wait()
        except Refusal as refusal:
            return Unanswered(str(refusal), is_pending=True)
        return outcome

    def update_record(self, record: DeliveryRecord) -> None:
        if self.record.number is None:
            self.record = record
            self.schedule_check()

    def schedule_check(self) -> None:
        self._timer.schedule_in(0)

    async def _check_outcome(self) -> Answered | Unanswered | None:
        record, status = self.record, self.get_status()
        self._router.add_waiter(self, [record.target, record.terminal, status.launch.id if status else None])
        if record.number and record.target:
            await self._read_reply(record.target, record.number)
        if outcome := evaluate_question(record, self.reply, status):
            return outcome
        # Claude Code records no interrupt that precedes the first response.
        if not (self.reply and not self.reply.end and status and status.state is AgentState.IDLE):
            self._idle_since = math.inf
            return None
        self._idle_since = min(self._idle_since, trio.current_time())
        remaining_seconds = self._idle_since + Timeouts.first_record - trio.current_time()
        self._timer.schedule_in(remaining_seconds)
        return INTERRUPTED_OUTCOME if remaining_seconds <= 0 else None

    async def _read_reply(self, session: str, number: int) -> None:
        await self._transcripts.load_activity(session)
        inventory, reader = self._transcripts.inventory, self._reply_reader or ReplyReader(number)
        if not (sources := inventory.list_sources(session)):
            raise Refusal(f"the transcript of session {self._fleet.get_label(session)} no longer exists")
        backlog_bytes = 0 if self._reply_reader else inventory.get_total_bytes(session)
        self._reply_reader = await self._workers.run_job(
            partial(reader.read_new_events, sources), backlog_bytes
        )
