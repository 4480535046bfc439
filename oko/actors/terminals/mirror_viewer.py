"""A viewer whose own emulator adopts the screen's size, so that it always receives the raw output."""

from oko.actors.terminals.pty_stream import PtyStream
from oko.actors.terminals.viewer import KeyWriter, Viewer
from oko.io.rpc.attach_protocol import QueryFilter


class MirrorViewer(Viewer):
    """It starts as `read_only`. Otherwise `size` is the size that it requests for the screen."""

    def __init__(self, pty_stream: PtyStream, write_keys: KeyWriter) -> None:
        super().__init__(pty_stream, pty_stream.screen.size, read_only=True, write_keys=write_keys)
        self._repaint_size: tuple[int, int] | None = None

    @property
    def is_attached(self) -> bool:
        """A page that was merely left open must not hold back the control pass."""
        return not self.read_only

    async def receive_update(self) -> tuple[bytes, tuple[int, int] | None]:
        """Returns `receive_output`'s bytes, and the screen's size if they are for a reset emulator."""
        output = await self.receive_output()
        repaint_size, self._repaint_size = self._repaint_size, None
        return output, repaint_size

    def _render_screen(self) -> bytes:
        screen = self._pty_stream.screen
        self._needs_repaint, self._repaint_size, self._query_filter = False, screen.size, QueryFilter()
        return self._query_filter.feed(screen.serialize_state())
