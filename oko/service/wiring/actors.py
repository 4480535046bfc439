"""Builds the shared state, the actors and their clients. It knows nothing about requests."""

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import Any

import trio

from oko.actors.registers import LaunchRegister, Registers, RoleRegister, WorkRegister
from oko.actors.registers.store import RegisterStore
from oko.actors.runtime import ObservableMap, Ref, Supervisor
from oko.actors.state.fleet import FleetState, MonitorMaps, WorkMaps
from oko.actors.terminals.broker import Broker, TerminalTable
from oko.actors.terminals.directory import TerminalDirectory
from oko.actors.transcripts import Transcripts
from oko.core.errors import Refusal
from oko.core.roles import Role
from oko.io.registers.database import get_database
from oko.io.registers.roles import RoleFiles
from oko.io.storage.config import load_config
from oko.io.system.home import Home
lazy from oko.actors.attention.notifier import Notifier
lazy from oko.actors.attention.policy import Policy
lazy from oko.actors.attention.sign_receipts import SignReceipts
lazy from oko.actors.attention.sign_recorder import SignRecorder
lazy from oko.actors.attention.status_monitor import StatusMonitor
lazy from oko.actors.control.actor import ControlActor
lazy from oko.actors.control.work_reporter import WorkReporter
lazy from oko.actors.delivery.dispatcher import Dispatcher, RemoteSend
lazy from oko.actors.delivery.recovery import record_arrived_texts
lazy from oko.actors.delivery.undelivered_reporter import UndeliveredReporter
lazy from oko.actors.governance.attribution import Attributor
lazy from oko.actors.governance.commit_history import CommitHistory
lazy from oko.actors.governance.send_validation import SendValidator
lazy from oko.actors.governance.settlement import SettlementActor
lazy from oko.actors.inbox.actor import InboxActor
lazy from oko.actors.ledger.classifier import BatchClassifier, Classifier
lazy from oko.actors.ledger.client import LedgerClient
lazy from oko.actors.ledger.history_marker import HistoryMarker
lazy from oko.actors.ledger.open_task_cache import OpenTaskCache, OpenTaskLoader
lazy from oko.actors.ledger.publisher import FleetPublisher
lazy from oko.actors.ledger.sweeper import Sweeper
lazy from oko.actors.model import ModelActor, ModelClient
lazy from oko.actors.terminals.components import TerminalDependencies
lazy from oko.actors.transcripts.seek_index_cache import SeekIndexCache
lazy from oko.actors.usage import UsageTracker
lazy from oko.core.agents import UsageSummary
lazy from oko.core.attention.ranking import Ranking
lazy from oko.core.delivery.records import SendPlan
lazy from oko.core.inbox.items import InboxItem
lazy from oko.core.ledger.tasks import OpenTask
lazy from oko.core.state_reports import ReportedStatus
lazy from oko.io.push.sender import PushSender


class ActorWiring(ABC):
    runs_background_tasks = True

    def __init__(self, supervisor: Supervisor, home: Home) -> None:
        self.supervisor = supervisor
        self._spawn_actor = supervisor.spawn
        self.home = home
        self.config = load_config(home)
        self.transcripts = Transcripts(
            supervisor,
            home,
            self.config,
            dict(os.environ),
            watch=self.runs_background_tasks,
            has_viewers=lambda: any(status.viewers for status in fleet.terminals.values()),
            get_required_sessions=lambda: {*fleet.open_work, *fleet.open_tasks, *fleet.blockers},
        )
        # Only its owner receives each of these maps. The other objects read them through `fleet`.
        roles, work_maps = ObservableMap[Role](), WorkMaps()
        self._task_map: ObservableMap[tuple[OpenTask, ...]] = ObservableMap()
        self._status_map: ObservableMap[ReportedStatus] = ObservableMap()
        self._ranking_map: ObservableMap[Ranking] = ObservableMap()
        self._inbox_map: ObservableMap[InboxItem] = ObservableMap()
        self._usage_map: ObservableMap[UsageSummary] = ObservableMap()
        self.monitor_maps = MonitorMaps()
        fleet: FleetState = FleetState(
            self.transcripts.activity,
            roles,
            work_maps,
            self._task_map,
            self._status_map,
            self._ranking_map,
            self._inbox_map,
            self._usage_map,
            self.monitor_maps,
            self.transcripts.declared_roots.find_harness,
        )
        self.fleet = fleet
        self.host_state = fleet.hosts
        database = get_database(home.user_home)
        self.role_register = self._spawn_actor("roles", RoleRegister, RoleFiles(home), roles, fleet)
        self.work_register = self._spawn_actor("work", WorkRegister, database, fleet, work_maps)
        self.launch_register = self._spawn_actor("launches", LaunchRegister, database, fleet)
        self.store = RegisterStore(database, self.work_register)
        self.terminal_table = TerminalTable(supervisor)
        self.terminals = TerminalDirectory(
            actors=self.terminal_table.terminals.refs, fleet=fleet, transcripts=self.transcripts
        )

    async def load_terminals(self) -> None:
        with suppress(Refusal):  # a corrupt register releases no held message either
            await record_arrived_texts(self.home, self.store)
        await self.broker.ask(Broker.wait_until_ready)
        with suppress(Refusal):  # the keeper has restored the marker by now
            await trio.to_thread.run_sync(get_database(self.home.user_home).reload_id_marker)
        await self.sign_receipts.ask(SignReceipts.get_table)  # it must see every ranking
        with suppress(Refusal):  # its crash must not fail the start
            await self.inbox.ask(InboxActor.wait_until_ready)
        self.policy.tell(Policy.request_pass)

    async def send_work_reports(self) -> None:
        await self.work_reporter.ask(WorkReporter.send_reports)

    @abstractmethod
    def create_remote_send(self, plan: SendPlan) -> RemoteSend: ...

    def start_background_actors(self) -> list[Ref[Any]]:
        """Spawns the actors that work without a request."""
        return [
            self.control,
            self.notifier,
            self.open_task_cache,
            self.publisher,
            self.settlement,
            self.sign_recorder,
            self.sweeper,
            self.undelivered_reporter,
            self.usage_tracker,
            self.work_reporter,
        ]

    # Actors

    @cached_property
    def broker(self) -> Ref[Broker]:
        assert self.runs_background_tasks
        dependencies = TerminalDependencies(
            self.home,
            self.fleet,
            self.transcripts,
            Registers(self.role_register, self.store, self.launch_register),
            lambda terminal: self.broker.tell(Broker.release_terminal, terminal),
        )
        return self._spawn_actor("broker", Broker, self.terminal_table, dependencies)

    @cached_property
    def policy(self) -> Ref[Policy]:
        return self._spawn_actor(
            "policy",
            Policy,
            self.home,
            self.fleet,
            self._ranking_map,
            self.transcripts.catalog,
            self.status_monitor,
        )

    @cached_property
    def inbox(self) -> Ref[InboxActor]:
        return self._spawn_actor(
            "inbox", InboxActor, self.home, self.fleet, self._inbox_map, self.host_state, self.push_sender
        )

    @cached_property
    def status_monitor(self) -> Ref[StatusMonitor]:
        return self._spawn_actor(
            "status monitor", StatusMonitor, self.home, self.fleet, self._status_map, self.transcripts
        )

    @cached_property
    def model(self) -> Ref[ModelActor]:
        return self._spawn_actor("model", ModelActor, self.home, self.config, self.store)

    @cached_property
    def open_task_cache(self) -> Ref[OpenTaskCache]:
        return self._spawn_actor("taskboard", OpenTaskCache, self.fleet, self._task_map, self.ledger)

    @cached_property
    def classifier(self) -> Ref[Classifier]:
        return self._spawn_actor(
            "classifier",
            Classifier,
            self.home,
            self.fleet,
            self.ledger,
            self.batch_classifier,
            self.history_marker,
        )

    @cached_property
    def notifier(self) -> Ref[Notifier]:
        return self._spawn_actor("notifier", Notifier, self.home, self.fleet)

    @cached_property
    def sign_recorder(self) -> Ref[SignRecorder]:
        return self._spawn_actor("chronicle", SignRecorder, self.fleet, self.store)

    @cached_property
    def sign_receipts(self) -> Ref[SignReceipts]:
        return self._spawn_actor("signreceipts", SignReceipts, self.home, self.fleet)

    @cached_property
    def control(self) -> Ref[ControlActor]:
        return self._spawn_actor(
            "control",
            ControlActor,
            self.home,
            self.config,
            self.fleet,
            self.store,
            self.policy,
            self.dispatcher,
        )

    @cached_property
    def work_reporter(self) -> Ref[WorkReporter]:
        return self._spawn_actor("reporter", WorkReporter, self.home, self.fleet, self.store, self.dispatcher)

    @cached_property
    def undelivered_reporter(self) -> Ref[UndeliveredReporter]:
        return self._spawn_actor(
            "undeliveredreporter", UndeliveredReporter, self.fleet, self.store, self.dispatcher
        )

    @cached_property
    def commit_history(self) -> Ref[CommitHistory]:
        return self._spawn_actor("commithistory", CommitHistory, self.home, self.config)

    @cached_property
    def settlement(self) -> Ref[SettlementActor]:
        return self._spawn_actor(
            "settler", SettlementActor, self.home, self.fleet, self.store, self.transcripts, self.model_client
        )

    @cached_property
    def sweeper(self) -> Ref[Sweeper]:
        return self._spawn_actor(
            "sweeper", Sweeper, self.home, self.fleet, self.transcripts, self.classifier, self.ledger
        )

    @cached_property
    def publisher(self) -> Ref[FleetPublisher]:
        return self._spawn_actor(
            "publisher",
            FleetPublisher,
            self.home,
            self.fleet,
            self.policy,
            self.open_task_cache,
            self.sweeper,
            self.ledger,
        )

    @cached_property
    def usage_tracker(self) -> Ref[UsageTracker]:
        return self._spawn_actor(
            "usage", UsageTracker, self.home, self.config, self.fleet, self._usage_map, self.transcripts
        )

    @cached_property
    def seek_indexes(self) -> Ref[SeekIndexCache]:
        return self._spawn_actor("outlines", SeekIndexCache)

    # Components that several actors or handlers share

    @cached_property
    def model_client(self) -> ModelClient:
        return ModelClient(self.fleet, self.model)

    @cached_property
    def push_sender(self) -> PushSender:
        return PushSender(self.home)

    @cached_property
    def dispatcher(self) -> Dispatcher:
        return Dispatcher(
            self.home, self.fleet, self.store, self.transcripts, self.terminals, self.create_remote_send
        )

    @cached_property
    def send_validator(self) -> SendValidator:
        return SendValidator(self.home, self.store, self.dispatcher, self.model_client)

    @cached_property
    def attributor(self) -> Attributor:
        return Attributor(self.fleet, self.commit_history)

    @cached_property
    def ledger(self) -> LedgerClient:
        return LedgerClient(self.home)

    @cached_property
    def open_tasks(self) -> OpenTaskLoader:
        return OpenTaskLoader(self.open_task_cache)

    @cached_property
    def history_marker(self) -> HistoryMarker:
        return HistoryMarker(self.home, self.fleet, self.transcripts, self.role_register)

    @cached_property
    def batch_classifier(self) -> BatchClassifier:
        return BatchClassifier(self.open_tasks, self.model_client, self.ledger)
