"""Full-screen display of the ranking."""

from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.segment import SegmentLines
from rich.text import Text

from oko.cli.ranking import format_ranked_agents, format_ranking
from oko.core.text import escape_control_characters


def draw_rankings(rankings: Iterable[Any], stale_notice: str) -> None:
    """After the first ranking, None redraws the previous one below `stale_notice`."""
    console, last_ranking = Console(), None
    with Live(console=console, screen=True, auto_refresh=False) as live_display:
        for ranking in rankings:
            last_ranking = ranking or last_ranking
            page = _render_page(console, last_ranking, None if ranking else stale_notice)
            live_display.update(page, refresh=True)


def _render_page(console: Console, ranking: Any, notice: str | None) -> SegmentLines:
    """Renders as many complete agent entries as fit, in rank order, below any read errors."""
    heading, *error_lines = format_ranking(ranking, include_agents=False)
    errors = (Text(escape_control_characters(line), "red") for line in error_lines[:3])
    rows = console.render_lines(Text("\n").join([Text(escape_control_characters(heading), "bold"), *errors]))
    if notice:
        rows = console.render_lines(Text(notice, "reverse")) + rows
    footer = "Ctrl-C ends this."
    for rank, agent in enumerate(ranking["agents"], 1):
        content = escape_control_characters("\n".join(format_ranked_agents([agent], rank)))
        text = Text(content, "dim" if agent["snoozed"] else "")
        text.highlight_regex(r"(?m)^\d+\. \S+", "bold")
        text.highlight_regex(r"(?m)^   \w[^:]*:", "yellow")
        text.highlight_regex(r"(?m)^     action:", "cyan")
        block = console.render_lines(text)
        if rank > 1 and len(rows) + len(block) + 2 > console.height:
            footer = (
                f"{len(ranking['agents']) - rank + 1} more: `oko sessions attention` prints all. {footer}"
            )
            break
        rows += block
    return SegmentLines(rows + console.render_lines(Text(f"\n{footer}", "dim")), new_lines=True)
