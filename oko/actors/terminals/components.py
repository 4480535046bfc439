"""Builds the components of a `Terminal` that depend on the kind of its agent."""

from collections.abc import Callable
from typing import Any, NamedTuple

from attrs import frozen

from oko.actors.registers import Registers
from oko.actors.state.fleet import FleetState
from oko.actors.terminals.binder import SessionBinder
from oko.actors.terminals.channel import Channel
from oko.actors.terminals.channel_sender import ChannelSender
from oko.actors.terminals.delivery_router import DeliveryRouter
from oko.actors.terminals.delivery_tracker import DeliveryTracker
from oko.actors.terminals.job_tracker import JobTracker
from oko.actors.terminals.pty_stream import Pty, PtyStream
from oko.actors.terminals.screen_monitor import BindingState, ScreenMonitor
from oko.actors.terminals.submitter import TextSubmitter
from oko.actors.transcripts import Transcripts
from oko.core.terminals import LaunchRecord
from oko.harness.program import get_driver
from oko.io.system.agent_process import LocalProcess
from oko.io.system.home import Home
from oko.io.terminal.input_log import InputLog


@frozen
class TerminalDependencies:
    home: Home
    fleet: FleetState
    transcripts: Transcripts
    registers: Registers
    on_finished: Callable[[str], object]  # called with the id of a terminal that has finished


class TerminalCallbacks(NamedTuple):
    on_output: Callable[[bool], None]  # receives whether more output is likely to follow
    on_report: Callable[[], None]
    on_record: Callable[[], None]


class ComponentBuilder:
    """For a harness, which has a session and a transcript."""

    binder_type = SessionBinder

    def __init__(
        self, launch: LaunchRecord, pty: Pty, dependencies: TerminalDependencies, callbacks: TerminalCallbacks
    ) -> None:
        self._launch, self._pty, self._dependencies, self._callbacks = launch, pty, dependencies, callbacks
        self._binding = BindingState(launch)
        self.directory = dependencies.home.get_path("terminals", launch.id)

    def build_monitor(self) -> ScreenMonitor:
        stream = PtyStream(self._pty, self.directory, self._callbacks.on_output)
        return ScreenMonitor(**self._build_monitor_fields(stream))

    def build_binder(self, monitor: ScreenMonitor) -> SessionBinder:
        dependencies = self._dependencies
        return self.binder_type(
            self._binding,
            monitor,
            dependencies.fleet,
            dependencies.transcripts,
            dependencies.registers,
            self._callbacks.on_record,
        )

    def build_delivery(
        self, monitor: ScreenMonitor, input_log: InputLog
    ) -> tuple[TextSubmitter, DeliveryRouter, DeliveryTracker]:
        submitter, sender = TextSubmitter(monitor, input_log), ChannelSender(monitor, input_log)
        store = self._dependencies.registers.store
        router = DeliveryRouter(monitor, sender, submitter, store)
        return submitter, router, DeliveryTracker(monitor, input_log, sender, submitter, store)

    def _build_monitor_fields(self, stream: PtyStream) -> dict[str, Any]:
        launch, directory, driver = self._launch, self.directory, get_driver(self._launch.harness)
        process = LocalProcess(
            launch.pid, self._pty.tty, directory, launch.root_env, lambda: stream.screen.title
        )
        jobs = JobTracker(driver, process)
        return {
            "binding": self._binding,
            "pty_stream": stream,
            "channel": Channel(
                driver.channel, launch, directory, jobs.runs_session, self._callbacks.on_report
            ),
            "driver": driver,
            "process": process,
            "jobs": jobs,
            "activities": self._dependencies.fleet.activity,
            "reread_transcript": self._dependencies.transcripts.request_read,
        }
