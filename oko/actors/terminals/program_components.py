"""Builds the components of a plain program's `Terminal`."""

from oko.actors.terminals.channel_sender import ChannelSender
from oko.actors.terminals.components import ComponentBuilder
from oko.actors.terminals.program_binder import ProgramBinder
from oko.actors.terminals.program_delivery import ProgramRouter, ProgramSubmitter, ProgramTracker
from oko.actors.terminals.program_monitor import ProgramMonitor
from oko.actors.terminals.program_observer import ProgramObserver
from oko.actors.terminals.program_stream import ProgramStream
from oko.actors.terminals.screen_monitor import ScreenMonitor
from oko.io.terminal.input_log import InputLog


class ProgramComponentBuilder(ComponentBuilder):
    binder_type = ProgramBinder

    def build_monitor(self) -> ProgramMonitor:
        stream = ProgramStream(self._pty, self.directory, self._callbacks.on_output)
        observer = ProgramObserver(self._launch, stream, self.directory, stream.notify_change)
        return ProgramMonitor(**self._build_monitor_fields(stream), observer=observer)

    def build_delivery(
        self, monitor: ScreenMonitor, input_log: InputLog
    ) -> tuple[ProgramSubmitter, ProgramRouter, ProgramTracker]:
        assert isinstance(monitor, ProgramMonitor)
        store, sender = self._dependencies.registers.store, ChannelSender(monitor, input_log)
        submitter = ProgramSubmitter(
            monitor=monitor, input_log=input_log, store=store, home=self._dependencies.home
        )
        router = ProgramRouter(monitor=monitor, channel_sender=sender, submitter=submitter, store=store)
        return submitter, router, ProgramTracker(monitor, input_log, sender, submitter, store)
