"""The terminal UI's main screens. Running this module rewrites their snapshots, or renders them as PNGs."""

import argparse
import asyncio
import os
from pathlib import Path

from rich.terminal_theme import DEFAULT_TERMINAL_THEME, TerminalTheme
lazy from rich.console import Console
lazy from rich.segment import Segment, Segments

from tests.support.tui.fake_feed import (
    build_agent,
    build_diff,
    build_entry,
    build_item,
    build_log,
    build_timestamp,
    build_work,
    open_ui,
)
lazy from tests.support.browser import launch_chromium

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
DIFF_TEXT = """Edit src/cart/total.py
--- a/src/cart/total.py
+++ b/src/cart/total.py
@@ -12,7 +12,8 @@
 def compute_total(cart: Cart) -> Decimal:
-    subtotal = sum(line.price for line in cart.lines)
-    return round(subtotal * (1 + cart.tax_rate), 2)
+    subtotal = sum(line.price * line.count for line in cart.lines)
+    total = subtotal * (1 + cart.tax_rate)
+    return total.quantize(CENT, ROUND_HALF_EVEN)"""
SAMPLE_QUESTIONS = [
    {"text": "Which queue should the mailer use?", "options": ["PostgreSQL", "Redis"], "multiple": False},
    {"text": "Which events send mail?", "options": ["Paid", "Shipped", "Refunded"], "multiple": True},
]
QUESTION_REQUEST = """AskUserQuestion: Which queue should the mailer use?
1. PostgreSQL: no new service to run
2. Redis: lower latency
Which events send mail?
1. Paid
2. Shipped
3. Refunded"""
PLAN_TEXT = "Migrate the sessions table\n" + "\n".join(
    f"{step}. Backfill shard {step}." for step in range(1, 41)
)
EXECUTOR_FIELDS = {"role": "executor", "supervisor": "s-lead"}
SAMPLE_AGENTS = [
    build_agent("lead", "working", role="supervisor", title="Ship the new checkout"),
    build_agent("cart", "dialog", title="Fix the rounding of totals", model="opus", **EXECUTOR_FIELDS),
    build_agent("mailer", "dialog", title="Send order mail", harness="codex", **EXECUTOR_FIELDS),
    build_agent("payments", "working", title="Retry failed captures", **EXECUTOR_FIELDS),
    build_agent("docs", title="Document the webhooks", harness="pi"),
    build_agent("auth", "dialog", "platform", title="Move sessions to PostgreSQL"),
    build_agent("deploy", "working", "platform", title="Speed up the image build", harness="codex"),
    build_agent("metrics", "idle", "platform", title="Add latency histograms", harness="omp"),
    build_agent("old", "ended"),
]
INBOX_ITEMS = [
    build_item("cart", "permission", request=DIFF_TEXT, minute=32),
    build_item(
        "mailer",
        "question",
        "Which queue should the mailer use?",
        request=QUESTION_REQUEST,
        questions=SAMPLE_QUESTIONS,
    ),
    build_item("auth", "plan", request=PLAN_TEXT, minute=20),
    build_item("docs", "finished", "3 files, 1 commit, pytest passed", minute=5),
]
SCREEN_RESPONSE = {
    "columns": 120,
    "rows": [
        [{"text": "> ", "faint": True}, {"text": "Add latency histograms"}],
        [],
        [{"text": "12 passed", "fg": "#3fb950", "bold": True}, {"text": " in 0.4 s"}],
        [{"text": "─" * 120, "faint": True}],
        [],
    ],
}
TRANSCRIPT_ENTRIES = [
    build_entry("user", "Add latency histograms."),
    build_entry("assistant", "I will start with the buckets.", 1, [("Bash", "pytest -q")]),
    build_entry("tool_result", "12 passed in 0.4 s", 2),
]
SEARCH_MATCH = {
    "session": "s-old",
    "name": "old",
    "at": build_timestamp(1),
    "kind": "assistant",
    "agent": None,
}
RESPONSES_BY_METHOD = {
    "sessions.page": {"entries": TRANSCRIPT_ENTRIES},
    "sessions.search": {
        "matches": [SEARCH_MATCH | {"text": TRANSCRIPT_ENTRIES[1]["text"]}],
        "indexing": None,
    },
}
PATCH = f"""diff --git a/src/cart/total.py b/src/cart/total.py
index 1a2b3c4..5d6e7f8 100644
{DIFF_TEXT.partition("\n")[2]}
diff --git a/tests/test_total.py b/tests/test_total.py
new file mode 100644
--- /dev/null
+++ b/tests/test_total.py
@@ -0,0 +1,2 @@
+def test_a_line_counts_once_for_each_unit():
+    assert compute_total(build_cart(price=2, count=3)) == 6
"""
WORK_AGENTS = [
    build_agent("totals", cost=0.62, contextPercent=34.2),
    build_agent("lexer", "working", cost=11.1, contextPercent=81.0, harness="codex"),
    build_agent("mailer", cost=0.35, contextPercent=7.0),
    build_agent("notes", title="Read the changelog", cost=0.04, contextPercent=3.0),
    build_agent("retries", "ended"),
]
WORK = [
    build_work(
        "totals",
        "D1",
        "passed",
        title="Fix the rounding of totals",
        cost=0.62,
        ahead=2,
        diff={"files": 2, "added": 5, "removed": 2},
    ),
    build_work(
        "lexer",
        "D2",
        "failed",
        title="Rename the tokens",
        cost=11.1,
        diff={"files": 9, "added": 140, "removed": 97},
    ),
    build_work(
        "mailer",
        "D3",
        title="Send order mail",
        cost=0.35,
        merge="rebasing",
        diff={"files": 1, "added": 12, "removed": 0},
    ),
    build_work(
        "retries",
        "D4",
        title="Retry failed captures",
        cost=1.2,
        dirty=True,
        diff={"files": 1, "added": 3, "removed": 1},
    ),
]
WORK_ITEMS = [build_item("totals", "finished", "D1 is done: the check passed", work="D1")]
RESPONSES_BY_METHOD |= {
    "work.diff": build_diff(PATCH, [("src/cart/total.py", 3, 2), ("tests/test_total.py", 2, 0)]),
    "work.log": build_log("pytest -q\n............\n12 passed in 0.4 s\n"),
}
WIDE_SIZE, NARROW_SIZE = (120, 36), (80, 24)
# Each scene's size, and its steps: the keys or the feed event, and then the text to wait for.
SCENES = {
    "permission": (WIDE_SIZE, [((), "a allow")]),
    "permission_narrow": (NARROW_SIZE, [((), "read the rest")]),
    "question": (NARROW_SIZE, [(["tab"], "1-9 choose"), ("1", "2 of 2"), ("2", "[x]")]),
    "plan": (WIDE_SIZE, [(["tab", "tab"], "read the rest")]),
    "reply": (NARROW_SIZE, [("jjjrThanks. Now the changelog.", "changelog.")]),
    "screen": (
        WIDE_SIZE,
        [
            ("/metrics", "/metrics"),
            (["enter"], "r reply"),
            ({"type": "styled", "terminal": "t-metrics", "screen": SCREEN_RESPONSE}, "12 passed"),
        ],
    ),
    "messages": (NARROW_SIZE, [([*"/metrics", "enter", "v"], "12 passed")]),
    "help": (NARROW_SIZE, [("?", "Deny with a reason")]),
    "palette": (NARROW_SIZE, [(":re", "› re")]),
    "search": (NARROW_SIZE, [("fbuckets", "14:01"), (["enter"], "12 passed")]),
    "stale": (NARROW_SIZE, [({"type": "disconnected"}, "Stale")]),
}
WORK_SCENES = {
    "work_rows": (NARROW_SIZE, [((), "w merge")]),
    "work_diff": (WIDE_SIZE, [("c", "+def test_a_line")]),
    "work_log": (NARROW_SIZE, [("L", "verify succeeded"), ("w", "into main?")]),
}
SCENES |= WORK_SCENES
_DARK_COLOURS = ["1c1e26", "f47067", "6bc46d", "daaa3f", "6cb6ff", "dcbdfb", "56d4dd", "d1d7e0"]
DARK_THEME = TerminalTheme(
    (28, 30, 38), (209, 215, 224), [tuple(bytes.fromhex(rgb)) for rgb in _DARK_COLOURS]
)


async def render_scene(name, export_function=lambda ui: ui.get_text()):
    size, steps = SCENES[name]
    agents, items, work = (
        (WORK_AGENTS, WORK_ITEMS, WORK) if name in WORK_SCENES else (SAMPLE_AGENTS, INBOX_ITEMS, ())
    )
    async with open_ui(agents, items, work=work, size=size, responses=RESPONSES_BY_METHOD) as ui:
        await ui.wait_until(
            lambda: ui.is_frame_current() and not ui.state.guard.is_delayed(asyncio.get_running_loop().time())
        )
        for step, expected_text in steps:
            ui.feed.emit_event(step) if isinstance(step, dict) else await ui.press_keys(*step)
            await ui.wait_until_displayed(expected_text)
        await ui.wait_until(lambda: "New request" not in ui.get_text())
        return export_function(ui)


def export_svg(ui, theme):
    canvas = ui.app.canvas
    with open(os.devnull, "w") as file:
        console = Console(width=canvas.size.width, record=True, file=file, color_system="truecolor")
        strips = canvas.render_lines(canvas.size.region)
        console.print(Segments(segment for strip in strips for segment in (*strip, Segment.line())))
    return console.export_svg(title="oko", theme=theme).replace("Fira Code", "DejaVu Sans Mono")


def write_screenshots(directory, names, theme):
    svgs = {name: asyncio.run(render_scene(name, lambda ui: export_svg(ui, theme))) for name in names}
    with launch_chromium(directory) as browser:
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        page.route("**/*", lambda route: route.abort())  # the SVG names a web font
        for name, svg in svgs.items():
            page.set_content(f"<div style='width: {SCENES[name][0][0] * 12}px'>{svg}</div>")
            page.locator("svg").screenshot(path=directory / f"{name}.png", omit_background=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SCENES))
    parser.add_argument("--png", type=Path, metavar="DIRECTORY")
    parser.add_argument("--light", action="store_true")
    options = parser.parse_args()
    if options.png:
        write_screenshots(options.png, options.names, DEFAULT_TERMINAL_THEME if options.light else DARK_THEME)
        return
    for name in options.names:
        (SNAPSHOT_DIRECTORY / f"{name}.txt").write_text(asyncio.run(render_scene(name)))


if __name__ == "__main__":
    main()
