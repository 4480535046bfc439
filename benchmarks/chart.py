"""An SVG chart of Oko's speedup over each peer. Its opaque background keeps it legible in any theme."""

import math
from html import escape

_CHART_WIDTH, _LABEL_WIDTH, _ROW_HEIGHT, _TOP_MARGIN = 820, 380, 26, 74
_AXIS_TICKS = (0.5, 1, 2, 4, 8, 16, 32, 64)
_SVG_STYLE = """
svg { --bg: #fff; --text: #1f2328; --faint: #59636e; --grid: #d1d9e0; --met: #0969da; --miss: #bc4c00 }
@media (prefers-color-scheme: dark) {
svg { --bg: #0d1117; --text: #f0f6fc; --faint: #9198a1; --grid: #3d444d; --met: #4493f8; --miss: #f0883e }
}
text { font: 14px system-ui, sans-serif; fill: var(--text) }
.title { font-size: 16px; font-weight: 600 }
.faint { fill: var(--faint) }
"""


def _compute_x(ratio):
    """The scale is logarithmic."""
    fraction = math.log(
        min(max(ratio, _AXIS_TICKS[0]), _AXIS_TICKS[-1]) / _AXIS_TICKS[0], _AXIS_TICKS[-1] / _AXIS_TICKS[0]
    )
    return round(_LABEL_WIDTH + fraction * (_CHART_WIDTH - _LABEL_WIDTH - 50))


def render_chart(bars):
    """Each bar is `job; peer`, the ratio, and whether it misses its target."""
    title, bottom_y = "Oko's speedup over each peer", _TOP_MARGIN + _ROW_HEIGHT * len(bars)
    parts = [
        f"<title>{title}</title><style>{_SVG_STYLE}</style>",
        '<rect width="100%" height="100%" rx="6" fill="var(--bg)"/>',
        f'<text class="title" x="16" y="30">{title}</text>',
    ]
    for axis_tick in _AXIS_TICKS:
        colour = "faint" if axis_tick == 1 else "grid"
        parts.append(
            f'<path d="M{_compute_x(axis_tick)} {_TOP_MARGIN - 6}V{bottom_y}" stroke="var(--{colour})"/>'
        )
        parts.append(
            f'<text class="faint" x="{_compute_x(axis_tick)}" y="{_TOP_MARGIN - 14}"'
            f' text-anchor="middle">{axis_tick}×</text>'
        )
    for index, (label, ratio, is_missed) in enumerate(sorted(bars, key=lambda chart_row: -chart_row[1])):
        job, peer = map(escape, label.replace("`", "").split("; "))
        top_y, (left_x, right_x) = (
            _TOP_MARGIN + _ROW_HEIGHT * index,
            sorted((_compute_x(1), _compute_x(ratio))),
        )
        ratio_label = f"{ratio:.2f}, target missed" if is_missed else f"{ratio:.1f}"
        parts += (
            f'<text x="16" y="{top_y + 14}">{job} <tspan class="faint">· {peer}</tspan></text>',
            f'<rect x="{left_x}" y="{top_y}" width="{max(right_x - left_x, 2)}" height="18"'
            f' fill="var(--{"miss" if is_missed else "met"})"/>',
            f'<text x="{right_x + 6}" y="{top_y + 14}">{ratio_label}</text>',
        )
    size = f'width="{_CHART_WIDTH}" height="{bottom_y + 14}" viewBox="0 0 {_CHART_WIDTH} {bottom_y + 14}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">', *parts, "</svg>\n"])
