"""The output for the attached terminals. A slow reader never blocks the agent."""

from collections.abc import Callable

import trio

from oko.actors.runtime import ConditionSignal
from oko.actors.terminals.lease import TerminalLease
from oko.actors.terminals.pty_stream import PtyStream
from oko.io.rpc.attach_alerts import AlertMerger
from oko.io.rpc.attach_protocol import TERMINAL_RESET_SEQUENCE, QueryFilter

_MAX_BACKLOG_BYTES = 1 << 20  # a viewer that lags further is repainted instead
_FRAME_INTERVAL_SECONDS = 0.03
_MIN_READABLE_SIZE = 80, 24  # below this the CLIs truncate text that Oko must parse

type KeyWriter = Callable[[Viewer, bytes], bool]


class Viewer:
    """A viewer of the screen's size receives the raw output. Any other receives rendered frames."""

    def __init__(
        self, pty_stream: PtyStream, size: tuple[int, int], read_only: bool, write_keys: KeyWriter
    ) -> None:
        self.lease: TerminalLease | None = None  # takes the raw output, while none is pending
        self._write_keys = write_keys
        self._alert_merger: AlertMerger | None = None
        self.size = size
        self.read_only = read_only
        self.is_disconnected = False
        self.exit_status: int | None = None
        self.should_reconnect = False  # the service or the actor stopped, and the agent keeps running
        self.disconnect_reason = "its terminal is being restarted; attach again"
        self._pty_stream = pty_stream
        self._query_filter: QueryFilter | None = None  # set while raw output is forwarded
        self._pending_output = bytearray()
        self._needs_repaint = True
        self._uses_frames = False
        self._output_ready = ConditionSignal()

    @property
    def is_attached(self) -> bool:
        return True

    def feed_output(self, output: bytes) -> None:
        if self._query_filter and len(self._pending_output) < _MAX_BACKLOG_BYTES:
            output = self._merge_alerts(self._query_filter.feed(output))
            if self.lease and not self._pending_output:
                output = self.lease.write_output(output)
            if output:
                self._pending_output += output
                self._output_ready.notify_all()
        else:
            self.request_repaint()

    def add_alerts(self, alert_bytes: bytes) -> None:
        """From the first call, the agent's titles are removed."""
        self._alert_merger = self._alert_merger or AlertMerger()
        self._alert_merger.add_alerts(alert_bytes)
        if not self.is_disconnected:
            self.feed_output(b"")

    def try_write_keys(self, keys: bytes) -> bool:
        """Returns False if they have to wait, which `Terminal.write_viewer_keys` does."""
        return not (self.read_only or self.is_disconnected) and self._write_keys(self, keys)

    def request_repaint(self) -> None:
        self._query_filter, self._needs_repaint = None, True
        self._pending_output.clear()
        self._output_ready.notify_all()

    def disconnect(self, reason: str | None, exit_status: int | None) -> None:
        if self.is_disconnected:
            return
        self.disconnect_reason, self.exit_status = reason or self.disconnect_reason, exit_status
        self.should_reconnect = reason is None
        if self._needs_repaint:
            self._pending_output += self._render_screen()  # now, before the screen is closed
        self.is_disconnected = True
        self._output_ready.notify_all()

    async def receive_output(self) -> bytes:
        """Returns empty bytes once the viewer is disconnected and its output is drained."""
        if self._uses_frames:
            await trio.sleep(_FRAME_INTERVAL_SECONDS)
        await self._output_ready.wait_until(
            lambda: self._pending_output or self._needs_repaint or self.is_disconnected
        )
        output = (
            self._merge_alerts(self._render_screen()) if self._needs_repaint else bytes(self._pending_output)
        )
        self._pending_output.clear()
        return output

    def _merge_alerts(self, output: bytes) -> bytes:
        return self._alert_merger.merge_output(output) if self._alert_merger else output

    def _render_screen(self) -> bytes:
        screen, rows = self._pty_stream.screen, self.size[1]
        previously_used_frames, self._uses_frames = self._uses_frames, self.size != screen.size
        self._needs_repaint = False
        # The terminal's previous content is scrolled away, not erased.
        clear_sequence = TERMINAL_RESET_SEQUENCE + b"\r" + b"\n" * rows + b"\x1b[H"
        if self._uses_frames:
            return (b"" if previously_used_frames else clear_sequence) + screen.render_viewport(rows)
        self._query_filter = QueryFilter()
        return clear_sequence + self._query_filter.feed(screen.serialize_state())


class ViewerGroup:
    """The screen has the size of the last viewer to type, join or resize."""

    def __init__(self, pty_stream: PtyStream, write_keys: KeyWriter) -> None:
        self._pty_stream = pty_stream
        self._write_keys = write_keys
        self._viewers: list[Viewer] = []

    def __len__(self) -> int:
        return sum(viewer.is_attached for viewer in self._viewers)

    def add_viewer(self, size: tuple[int, int], read_only: bool) -> Viewer:
        return self.register_viewer(Viewer(self._pty_stream, size, read_only, self._write_keys))

    def register_viewer[V: Viewer](self, viewer: V) -> V:
        self._viewers.append(viewer)
        self._pty_stream.add_viewer(viewer.feed_output)
        self.fit_screen_to(viewer)
        return viewer

    def resize_viewer(self, viewer: Viewer, size: tuple[int, int]) -> None:
        if size != viewer.size:
            if viewer.read_only or viewer.size != self._pty_stream.screen.size:
                viewer.request_repaint()
            viewer.size = size
            if not viewer.read_only:
                self._set_size(size, excluded_viewer=viewer)

    def fit_screen_to(self, viewer: Viewer) -> None:
        if not viewer.read_only:
            self._set_size(viewer.size)

    def remove_viewer(self, viewer: Viewer) -> None:
        if viewer in self._viewers:
            self._viewers.remove(viewer)
            self._pty_stream.remove_viewer(viewer.feed_output)
            self.set_requested_size(viewer, None)

    def set_requested_size(self, viewer: Viewer, size: tuple[int, int] | None) -> None:
        """With None, `viewer` becomes read-only, and no longer determines the screen's size."""
        if size:
            viewer.size, viewer.read_only = size, False
            self.fit_screen_to(viewer)
        elif not viewer.read_only:
            viewer.read_only = True
            if writers := [other_viewer for other_viewer in self._viewers if not other_viewer.read_only]:
                self.fit_screen_to(writers[-1])
            else:
                self.ensure_minimum_size()

    def ensure_minimum_size(self) -> bool:
        """Returns whether the screen had to be enlarged. It keeps that size until a viewer types."""
        previous_size = self._pty_stream.screen.size
        columns, rows = map(max, previous_size, _MIN_READABLE_SIZE, strict=True)
        self._set_size((columns, rows))
        return previous_size != (columns, rows)

    def disconnect_viewers(self, reason: str | None = None, exit_status: int | None = None) -> None:
        for viewer in self._viewers:
            viewer.disconnect(reason, exit_status)

    def _set_size(self, size: tuple[int, int], excluded_viewer: Viewer | None = None) -> None:
        if size != self._pty_stream.screen.size:
            self._pty_stream.resize_screen(*size)
            for viewer in self._viewers:
                if viewer is not excluded_viewer and not viewer.is_disconnected:
                    viewer.request_repaint()
