"""The one widget, which holds the lines of the current frame."""

from collections.abc import Callable
from itertools import zip_longest

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from oko.tui.views.spans import Click, Line

_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"


class Canvas(Widget):
    ALLOW_SELECT = False

    def __init__(self, on_resize: Callable[[], None]) -> None:
        super().__init__()
        self._report_resize = on_resize
        self.lines: list[Line] = []

    def replace_frame(self, lines: list[Line]) -> str:
        """Returns the terminal output that repaints the changed lines.

        `refresh` is not used, because Textual's frame timer can delay a repaint by 33 ms.
        """
        previous_lines, self.lines = self.lines[: len(lines)], lines
        console = self.app.console
        output = "".join(
            f"\x1b[{y + 1}H{self.render_line(y).render(console)}"
            for y, (line, previous_line) in enumerate(zip_longest(lines, previous_lines))
            if line != previous_line
        )
        return output and f"{_BEGIN_FRAME}{output}\x1b[H{_END_FRAME}"

    def find_click(self, x: int, y: int) -> Click | None:
        for span in self.lines[y] if 0 <= y < len(self.lines) else ():
            if (x := x - cell_len(span.text)) < 0:
                return span.click
        return None

    def on_resize(self) -> None:
        self._report_resize()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Bypasses Textual's cache of lines, which `replace_frame` does not invalidate."""
        return [self.render_line(y).crop_extend(*crop.column_span, Style.null()) for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else []
        strip = Strip([Segment(span.text, Style.parse(span.style)) for span in line])
        for line_filter in self.get_line_filters():  # for NO_COLOR
            strip = strip.apply_filter(line_filter, self.styles.background)
        return strip
