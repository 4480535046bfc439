"""The terminal UI in Textual's headless mode, on a feed that the test controls.

async with open_ui([build_agent("a")], [build_item("a", "permission", request="ls")]) as ui:
    await ui.wait_until_displayed("a allow")
    await ui.press_keys("a")
    assert ui.feed.list_calls("sessions.answer")
"""

import asyncio
import functools
import inspect
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from textual import events

from oko.tui.app import OkoApp
from oko.tui.model.keymap import Keymap
from tests.support.oko import TIMEOUT_SECONDS

LAUNCH_SETTINGS = {"cwd": "/nonexistent/here", "env": {"EDITOR": "vi"}, "umask": 0o22}


def build_timestamp(minute=0):
    """Is displayed as 14:MM in any time zone."""
    return datetime(2027, 1, 5, 14, minute).astimezone(UTC).isoformat()


def build_agent(name, state="idle", repository="shop", **fields):
    identity = {"session": f"s-{name}", "name": name, "terminal": f"t-{name}", "state": state}
    defaults = {"harness": "claude", "cwd": f"/nonexistent/{repository}"}
    return identity | defaults | dict.fromkeys(("model", "title", "role", "supervisor")) | fields


def build_item(name, kind, summary="", *, request=None, questions=(), dialog_id=None, minute=0, **fields):
    dialog = {"id": dialog_id or f"d-{name}", "request": request, "questions": questions, "answerable": True}
    return {
        "id": f"{kind}-{name}",
        "kind": kind,
        "session": f"s-{name}",
        "name": name,
        "terminal": f"t-{name}",
        "at": build_timestamp(minute),
        "summary": summary or (request or "").split("\n")[0],
        "command": f"oko attach {name}",
        "dialog": dialog if request else None,
        "read": False,
        "detail": summary,
    } | fields


def build_work(name, item_id="D1", check="none", **fields):
    """The row of a worktree whose agent is `build_agent(name)`."""
    absent_fields = ("cost", "diff", "running", "merge", "failure", "pullRequest", "budget")
    return (
        {
            "key": f"w-{name}",
            "id": item_id,
            "title": f"The task of {name}",
            "state": "open",
            "owner": f"s-{name}",
            "name": name,
            "branch": f"oko/{name}",
            "worktree": f"/nonexistent/shop/.worktrees/{name}",
            "base": "main",
            "group": f"g-{name}",
            "ahead": 0,
            "behind": 0,
            "dirty": False,
            "conflictsWith": [],
            "verification": {"state": check},
        }
        | dict.fromkeys(absent_fields)
        | fields
    )


def build_diff(patch, files=(), truncated=False):
    files = [{"path": path, "added": added, "removed": removed} for path, added, removed in files]
    return {"name": "a", "files": files, "patch": patch, "truncated": truncated}


def build_log(text, ended_at=1.0, failure=None):
    run = {"kind": "verify", "command": "make test", "endedAt": ended_at, "failure": failure}
    return {"path": "/nonexistent/verify.log", "text": text, "run": run}


def build_entry(kind, text, minute=0, calls=()):
    calls = [{"tool": tool, "summary": summary} for tool, summary in calls]
    return {
        "at": build_timestamp(minute),
        "kind": kind,
        "text": text,
        "calls": calls,
        "error": False,
        "from": None,
    }


class FakeFeed:
    """`responses` maps a method to its result, or to a function of its parameters."""

    def __init__(self, agents, items, work):
        self.snapshot = {"type": "snapshot", "agents": agents, "inbox": items, "work": work}
        self.calls, self.responses, self.presence_count = [], {}, 0

    async def receive_events(self, on_event):
        self.emit_event = on_event
        on_event(self.snapshot)

    async def call(self, method, **params):
        if method == "notify.presence":  # any input may cause it, so `calls` holds only the actions
            self.presence_count += 1
            return {}
        self.calls.append((method, params))
        response = self.responses.get(method, {})
        result = response(**params) if callable(response) else response
        return await result if inspect.isawaitable(result) else result

    def list_calls(self, method):
        return [params for name, params in self.calls if name == method]

    def emit_item(self, item, **fields):
        self.emit_event({"type": "inbox", **item, **fields})

    def emit_work(self, row, **fields):
        self.emit_event({"type": "work", **row, **fields})

    def emit_agent(self, agent):
        self.emit_event({"type": "agent", "key": agent["session"] or agent["terminal"], **agent})


class HeadlessUi:
    def __init__(self, app, feed, pilot):
        self.app, self.feed, self.pilot, self.state = app, feed, pilot, app.state

    def get_text(self):
        canvas = self.app.canvas
        return "".join(canvas.render_line(y).text.rstrip() + "\n" for y in range(canvas.size.height))

    async def wait_until(self, predicate):
        deadline = asyncio.get_running_loop().time() + TIMEOUT_SECONDS / 3
        while not predicate():
            assert asyncio.get_running_loop().time() < deadline, self.get_text()
            await asyncio.sleep(0.005)

    def is_frame_current(self):
        return not self.app.is_frame_outdated

    async def wait_until_displayed(self, text):
        """Returns once a frame of the current state, with `text`, has been painted."""
        await self.wait_until(lambda: self.is_frame_current() and text in self.get_text())

    async def wait_for_call(self, method, count=1):
        await self.wait_until(lambda: len(self.feed.list_calls(method)) >= count)
        return self.feed.list_calls(method)[count - 1]

    @staticmethod
    def build_key(key):
        """The event has the current time, as if the key had been read from the terminal now."""
        return events.Key("space", " ") if key == " " else events.Key(key, key if len(key) == 1 else None)

    async def press_keys(self, *keys):
        """Handles `keys` as one burst, with no frame between them."""
        for key in keys:
            await self.app.on_event(self.build_key(key) if isinstance(key, str) else key)

    async def click_text(self, text):
        y, line = next((y, line) for y, line in enumerate(self.get_text().split("\n")) if text in line)
        await self.press_keys(events.MouseDown(None, line.index(text), y, 0, 0, 1, False, False, False))


@asynccontextmanager
async def open_ui(agents, items=(), *, work=(), hosts=(), size=(120, 36), keys=None, responses=None):
    feed = FakeFeed(agents, list(items), list(work))
    feed.snapshot["hosts"] = list(hosts)
    feed.responses |= responses or {}
    app = OkoApp(feed, Keymap(keys), LAUNCH_SETTINGS)
    async with app.run_test(size=size) as pilot:
        ui = HeadlessUi(app, feed, pilot)
        await ui.wait_until_displayed("Inbox")
        yield ui


def run_on_asyncio(test):
    """pytest-trio would run a coroutine test on trio."""

    @functools.wraps(test)
    def run_test(*args, **kwargs):
        return asyncio.run(test(*args, **kwargs))

    return run_test
