"""Copilot CLI's driver, on screens as version 1.0.102 draws them, and its hooks' scripts."""

import json
import subprocess

import pytest

from oko.core.errors import Refusal
from oko.core.screen_state import Composer, DialogKind, StartupScreen
from oko.harness import get_harness
from oko.harness.driver import PASTE_END, Binding, LaunchRequest, SessionUsage
from oko.harness.screens import UP_KEY
from oko.io.terminal.screen import TerminalScreen

DRIVER, HOOKS = get_harness("copilot").driver, get_harness("copilot").hooks
RULE = "─" * 80
IDLE_FOOTER = " ← open sidebar · Interactive · Manual Approval · / commands"
CHOICES = ("Yes", "Yes, and don't ask again for `touch`", "No, and tell Copilot what to do (Esc to stop)")


def classify_lines(lines, cursor=None):
    screen = TerminalScreen(80, len(lines), lambda _: None)
    cursor_sequence = f"\x1b[{cursor[1] + 1};{cursor[0] + 1}H" if cursor else "\x1b[?25l"
    screen.feed(("\x1b[?2004h" + "\r\n".join(lines) + cursor_sequence).encode())
    return DRIVER.classify_screen(screen)


def classify_composer(row="❯", footer=IDLE_FOOTER, notice=""):
    return classify_lines([notice, " /srv/app", RULE, row, RULE, footer], (max(len(row), 2), 3))


def classify_box(*rows, choices=CHOICES, selected_index=0):
    options = (
        f"{'❯' if index == selected_index else ' '} {index + 1}. {text}" for index, text in enumerate(choices)
    )
    body = [f"│ {row:76} │" for row in (*rows, "", *options, "", "enter to select · esc to cancel")]
    return classify_lines([f"╭{RULE[2:]}╮", *body, f"╰{RULE[2:]}╯"])


class FakeProcess:
    def __init__(self, held_sessions, files=frozendict(), terminal_directory=""):
        self.env, self.terminal_directory, self.read_text = {"HOME": "/h"}, terminal_directory, files.get
        self._held_sessions = held_sessions

    def list_open_files(self):
        return [
            f"/h/.copilot/session-state/{name}/inuse.{pid}.hold" for name, pid in self._held_sessions.items()
        ]

    def list_process_tree(self):
        return [1, 2, 3]

    def list_directory(self, path):
        return []

    def is_running(self, pid):
        return pid in self.list_process_tree()


def test_the_banner_alone_is_no_dialog():
    lines = ["  ╰─╯╰─╯  Copilot v1.0.102 uses AI.", "  █ ▘▝ █  Check for mistakes.", "   ▔▔▔▔", ""]

    assert classify_lines(lines) == StartupScreen()


def test_the_footer_gives_the_composers_state():
    assert classify_composer("❯ half") == Composer("half")
    assert classify_composer(footer=" ◎ Working · 83 B esc esc interrupt").busy
    assert classify_composer(footer=" ● Loading: 1 plugin, 5 hooks") == StartupScreen()
    assert classify_composer(footer=" ● Loading: 1 hook — still waiting on mcp") == Composer()
    assert classify_composer(notice="Please use /login to sign in to use Copilot").kind is DialogKind.STARTUP
    assert classify_composer("! ls").kind is DialogKind.UNKNOWN


def test_allow_selects_only_the_plain_yes_from_any_selection():
    rows = ("1. touch x", "Do you want to run this command?")

    dialogs = [classify_box(*rows, selected_index=index) for index in range(3)]

    assert {(dialog.kind, dialog.text) for dialog in dialogs} == {(DialogKind.PERMISSION, "\n".join(rows))}
    assert [dialog.allow for dialog in dialogs] == [(b"1",), (b"1",), (UP_KEY, b"1")]
    assert classify_box(*rows, choices=CHOICES[1:]).allow == ()


@pytest.mark.parametrize(
    ("title", "choices", "kind", "can_allow"),
    [
        ("Confirm folder trust", ("Yes", "Yes, and remember", "No (Esc)"), DialogKind.STARTUP, True),
        ("Plan Ready for Review", ("Accept plan", "Suggest changes"), DialogKind.PLAN, False),
        ("Select a Color Mode", ("Default", "GitHub"), DialogKind.MENU, False),
    ],
)
def test_other_boxes(title, choices, kind, can_allow):
    dialog = classify_box(title, choices=choices)

    assert (dialog.kind, bool(dialog.allow)) == (kind, can_allow)


def test_a_forms_text_field_is_not_the_composer():
    lines = [RULE, "  Name?", "❯ typed", " enter accept · ctrl+d decline · esc cancel", RULE, " status"]

    assert classify_lines(lines, (7, 2)).kind is DialogKind.QUESTION


def test_a_long_text_is_pasted_in_parts_that_stay_in_the_message():
    text = ("ż" * 99 + "\n") * 120 + "end"

    parts = DRIVER.encode_paste(text).split(PASTE_END)[:-1]

    assert [(len(part) < 20_480, part.endswith(b"\n")) for part in parts] == [(True, False)] * 3
    markers = [f"[Paste #{index + 4} - {part.count(b'\n') + 1} lines]" for index, part in enumerate(parts)]
    assert DRIVER.is_text_displayed(Composer("".join(markers)), text)
    assert not DRIVER.is_text_displayed(Composer("".join(markers[:2])), text)


def test_a_launch_keeps_the_users_feature_flags_and_refuses_a_headless_run():
    def build_plan(*args):
        env = {"COPILOT_CLI_ENABLED_FEATURE_FLAGS": "OWN"}
        request = LaunchRequest(cwd="/", terminal_directory="/t", env=env, args=args, resume=Binding("new"))
        return DRIVER.build_launch_plan(request)

    plan = build_plan("--continue", "--session-id", "old", "--yolo")

    assert plan.args == ["--plugin-dir=/t/plugin", "--resume", "new", "--yolo"]
    assert plan.env == {"COPILOT_CLI_ENABLED_FEATURE_FLAGS": "OWN,EXTENSIONS"}
    with pytest.raises(Refusal, match="runs no session in this terminal"):
        build_plan("-p", "Go.")


@pytest.mark.parametrize(("extension_pid", "session"), [(3, "old"), (9, "new")])
def test_the_binding_is_the_running_extensions_or_else_the_newest_session(extension_pid, session):
    files = {
        "/t/binding.json": json.dumps({"session": "old", "pid": extension_pid}),
        "/h/.copilot/session-state/old/workspace.yaml": "created_at: 2027-01-01",
        "/h/.copilot/session-state/new/workspace.yaml": "created_at: 2027-01-02",
    }

    assert DRIVER.find_binding(FakeProcess({"old": 2, "new": 2}, files, "/t")) == Binding(session)


@pytest.mark.parametrize(
    ("held_sessions", "usage"),
    [
        ({"a": 2, "nested": 3}, SessionUsage.RUNS),
        ({"a": 2, "b": 2}, SessionUsage.SERVES),
        ({"b": 2}, None),
        ({}, SessionUsage.MAY_RUN),
    ],
)
def test_how_an_external_process_uses_a_session(held_sessions, usage):
    assert DRIVER.detect_session_usage(FakeProcess(held_sessions), "a", matches_cwd_or_argv=True) is usage


def test_the_rules_are_fetched_once_after_each_compaction(tmp_path):
    (tmp_path / ".copilot/session-state/s-1").mkdir(parents=True)
    hooks = json.loads(HOOKS.add_hooks(None, ["echo", "-m oko hooks run"]))["hooks"]

    def prints_rules(event, session="s-1"):
        result = subprocess.run(
            ["bash", "-c", hooks[event][0]["bash"]],
            input=json.dumps({"session_id": session}, separators=(",", ":")),
            env={"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"},
            capture_output=True,
            text=True,
            check=True,
        )
        return "hooks run" in result.stdout

    assert [prints_rules(event) for event in ("SessionStart", "PostToolUse", "PreCompact")] == [
        True,
        False,
        False,
    ]
    assert not prints_rules("PostToolUse", "sub-agent")
    assert [prints_rules(event) for event in ("PostToolUse", "UserPromptSubmit")] == [True, False]


def test_a_file_that_oko_did_not_write_is_neither_replaced_nor_removed():
    with pytest.raises(ValueError, match="did not write"):
        HOOKS.add_hooks("{}", ["oko"])
    assert HOOKS.remove_hooks("{}") == "{}"
