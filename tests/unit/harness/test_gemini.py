"""Gemini CLI's launch, screens and hooks."""

import json
import sys
from pathlib import Path

import pytest

from oko.core.answers import QuestionAnswer
from oko.core.errors import Refusal
from oko.core.fingerprints import compute_fingerprint, matches_fingerprint
from oko.core.screen_state import Composer, DialogKind, Question, StartupScreen
from oko.harness import get_harness, strip_session_variables
from oko.harness.driver import PASTE_END, PASTE_START, Binding, LaunchRequest
from oko.harness.gemini.rules_filter import format_heading, has_current_rules
from oko.harness.gemini.settings import blank_comments
from oko.io.terminal.screen import TerminalScreen
from tests.support.transcripts.gemini_writer import GeminiWriter

DRIVER, HOOKS = get_harness("gemini").driver, get_harness("gemini").hooks
READY_TITLE, WORKING_TITLE, ACTION_TITLE = "◇  Ready (p)", "✦  Working… (p)", "✋  Action Required (p)"
PERMISSION_ROWS = [
    *("? Shell  touch x", "╭─────────╮", "│ touch x │", "╰─────────╯", "Allow execution of [Shell]?", ""),
    *("● 1. Allow once", "  2. Allow for this session", "  3. No, suggest changes (esc)"),
]
SELECT_HINTS = "Enter to select · ↑/↓ to navigate · Esc to cancel"
HOOK_COMMAND = [sys.executable, "-E", "-P", "-m", "oko", "hooks", "run", "--harness", "gemini"]


def classify_rows(rows, title, cursor=(0, 29)):
    screen = TerminalScreen(70, 30)
    text = "\r\n".join(rows)
    screen.feed(f"\x1b[?2004h\x1b]0;{title}\x07{text}\x1b[{cursor[1] + 1};{cursor[0] + 1}H".encode())
    return DRIVER.classify_screen(screen)


def classify_box(rows, title=ACTION_TITLE, **options):
    box = [f"╭{'─' * 68}╮", *(f"│ {row:66} │" for row in rows), f"╰{'─' * 68}╯"]
    return classify_rows([" > An earlier message", "", *box], title, **options)


def classify_question(*rows, hints=SELECT_HINTS, **options):
    return classify_box(["Answer Questions", "", *rows, "", hints], **options)


def build_plan(home, *args, env=None, **options):
    env = {"HOME": str(home), **(env or {})}
    request = {"cwd": f"{home}/repo/.worktrees/a/app", "terminal_directory": "/t", **options}
    return DRIVER.build_launch_plan(LaunchRequest(env=env, args=args, **request))


def write_config(home, name, value):
    Path(home, ".gemini").mkdir(exist_ok=True)
    Path(home, ".gemini", name).write_text(json.dumps(value))


def test_the_composer_is_found_by_the_cursor_and_its_state_by_the_title():
    placeholder = [" >   Type your message or @path/to/file"]

    assert classify_rows(placeholder, READY_TITLE, (3, 0)) == Composer()
    assert classify_rows([" > mine"], READY_TITLE, (3, 0)).draft == "mine"
    assert classify_rows([" * one", "", "   > two"], WORKING_TITLE, (9, 2)) == Composer("one\n\n> two ", True)
    assert classify_rows(
        placeholder, ACTION_TITLE, (3, 0)
    ).busy  # a command that has printed nothing for 30 s
    assert classify_rows([" ⠧ Thinking... (esc to cancel, 0s)", "", *placeholder], "", (3, 2)).busy
    assert classify_rows(placeholder, READY_TITLE).kind is DialogKind.UNKNOWN
    assert classify_rows([" !   Type your shell command"], READY_TITLE, (3, 0)).kind is DialogKind.MENU
    assert classify_rows([" ⠧ Resuming session..."], READY_TITLE) == StartupScreen()


def test_a_permission_is_allowed_by_its_digit_and_keeps_its_text_as_the_selection_moves():
    dialog = classify_box(PERMISSION_ROWS)
    moved_rows = [row.replace("● 1", "  1").replace("  2", "● 2") for row in PERMISSION_ROWS]

    assert (dialog.kind, dialog.allow, dialog.deny) == ("permission", (b"1",), (b"\x1b",))
    assert dialog.text == "? Shell  touch x\ntouch x\nAllow execution of [Shell]?"
    assert classify_box(moved_rows) == classify_box(PERMISSION_ROWS, "") == dialog
    assert not classify_box(PERMISSION_ROWS, WORKING_TITLE).allow  # a call's output that quotes a dialog


def test_a_question_is_answered_only_from_its_initial_state():
    options = ["  1.  Red", "      warm", "  2.  Blue"]
    dialog = classify_question("Colour?", "", "● 1.  Red", *options[1:], "  3.  Enter a custom value")
    typed_dialog = classify_question("Colour?", "", *options, "● 3.  Teal", hints="Enter to submit")

    assert dialog.questions == (Question("Colour?", ("Red", "Blue")),)
    assert DRIVER.encode_answers(dialog, [QuestionAnswer((2,))]) == [b"2"]
    assert DRIVER.encode_answers(dialog, [QuestionAnswer(text="1")]) == [
        *(b"\x1b[A", PASTE_START + b"1" + PASTE_END, b"\r")
    ]
    assert (typed_dialog.has_same_request(dialog), typed_dialog.accepts_answers) == (True, False)


def test_each_question_of_a_form_is_a_dialog():
    tabs = ["← □ Top │ □ Name │ ≡ Review →", ""]
    choices = ["▲", "● 1. [ ] Ham", "  2. [ ] Egg", "  3. [ ] All of the above", "▼"]

    first_dialog = classify_question(*tabs, "Toppings?", "(Select all that apply)", "", *choices)
    second_dialog = classify_question(
        *tabs, "Name?", "", "> Enter it", hints="Enter to submit", cursor=(4, 9)
    )
    review_dialog = classify_question(*tabs, "Review your answers:", "Top → Ham", hints="Enter to submit")

    assert first_dialog.questions == (Question("Toppings?", ("Ham", "Egg"), multiple=True),)
    assert b"Ham, Egg" in DRIVER.encode_answers(first_dialog, [QuestionAnswer((1, 2))])[0]
    assert second_dialog.questions == (Question("Name?"),)
    assert review_dialog.allow == (b"\r",)


def test_a_mention_is_escaped_and_proved_in_that_form():
    text, typed_text = r"see a@b.c, \@x (@types/node)", r"see a\@b.c, \@x (\@types/node)"

    assert DRIVER.encode_paste(text) == PASTE_START + f"{typed_text} ".encode() + PASTE_END
    assert DRIVER.is_text_displayed(Composer(f"{typed_text} "), text)
    assert DRIVER.normalize_for_transcript(text) == typed_text
    assert matches_fingerprint(text, compute_fingerprint(typed_text))


@pytest.mark.parametrize(
    "content",
    [
        "// mine",
        "{ // mine\n}",
        '{"a": {"hooks": "//"} /* mine */}',
        '{"hooks": { // mine\n"X": []}, "b": 1}',
    ],
)
def test_hooks_keep_the_comments_in_the_settings(content):
    new_content = HOOKS.add_hooks(content, HOOK_COMMAND)
    restored_content = HOOKS.remove_hooks(new_content)

    assert HOOKS.add_hooks(new_content, HOOK_COMMAND) == new_content
    assert "hooks.Notification" in HOOKS.extract_own_content(new_content)
    assert "mine" in restored_content
    assert json.loads(blank_comments(restored_content)) == {"hooks": {}} | json.loads(
        blank_comments(content).strip() or "{}"
    )


def test_a_text_that_would_run_or_be_attached_or_be_misread_gets_a_prefix():
    texts = [" /clear", "?", "./a.py", "'../a b.py'", "<session_context>", "<state_snapshot>", "[System: x]"]

    assert list(filter(DRIVER.is_command_text, [*texts, "exit", "$ x", "a.py", "A: yes"])) == texts


def test_a_launch_keeps_the_node_options_and_a_resume_replaces_the_session(tmp_path):
    env = {"NODE_OPTIONS": "--no-warnings", "CI": "true"}

    plan = build_plan(tmp_path, "-y", "--session-id", "old", env=env, resume=Binding("new"))

    assert plan.args == ["--resume", "new", "-y"]
    assert plan.env == {"NODE_OPTIONS": '--no-warnings --require "/t/oko/preload.cjs"', "CI": "1"}
    with pytest.raises(Refusal, match="with --prompt, Gemini CLI runs no session"):
        build_plan(tmp_path, "--prompt=x")


def test_an_agent_that_its_shell_starts_keeps_only_the_git_settings_of_the_user():
    own_settings = {"GIT_CONFIG_KEY_0": "user.name", "GIT_CONFIG_VALUE_0": "A"}
    overrides = {"GIT_CONFIG_KEY_1": "credential.helper", "GIT_CONFIG_KEY_2": "core.hooksPath"}
    env = {**own_settings, **overrides, "GIT_CONFIG_COUNT": "3", "GEMINI_CLI_IN_SHELL": "1", "PAGER": "cat"}

    assert strip_session_variables(env) == own_settings | {"GIT_CONFIG_COUNT": "1"}


def test_a_worktree_inherits_trust_unless_a_rule_covers_it(tmp_path):
    source_directory = f"{tmp_path}/repo/app"

    def is_trusted(rules):
        write_config(tmp_path, "trustedFolders.json", rules)
        return "GEMINI_CLI_TRUST_WORKSPACE" in build_plan(tmp_path, source_directory=source_directory).env

    assert is_trusted({source_directory: "TRUST_FOLDER"})
    assert not is_trusted({source_directory: "TRUST_FOLDER", f"{tmp_path}/repo": "DO_NOT_TRUST"})
    assert not is_trusted({})


def test_the_policy_for_done_never_replaces_one_of_the_user(tmp_path):
    own_flag = "--policy=/t/oko/done.toml"

    assert build_plan(tmp_path, source_directory="/r").args == [
        own_flag,
        f"--policy={tmp_path}/.gemini/policies",
    ]
    assert build_plan(tmp_path, "--policy", "x", source_directory="/r").args == [own_flag, "--policy", "x"]
    write_config(tmp_path, "settings.json", {"policyPaths": ["/strict"]})
    assert build_plan(tmp_path, source_directory="/r").args == []


def test_hooks_are_added_once_and_removed_without_a_trace():
    settings = {"hooks": {"BeforeAgent": [{"hooks": [{"command": "mine"}]}]}, "ui": {"theme": "é"}}

    content = HOOKS.add_hooks(json.dumps(settings), HOOK_COMMAND)

    assert HOOKS.add_hooks(content, HOOK_COMMAND) == content
    assert json.loads(content)["hooks"]["Notification"][0]["hooks"][0]["timeout"] == 15_000
    assert json.loads(HOOKS.remove_hooks(content)) == settings
    assert "hooksConfig.enabled" in HOOKS.find_blocking_reason(
        "p", lambda _: '{"hooksConfig":{"enabled":false}}'
    )


@pytest.mark.parametrize(
    ("change_history", "has_rules"),
    [
        (lambda writer: writer.add_answer("Done."), True),
        (lambda writer: writer.add_user_message("Next.").add_provider_error("It removes only that."), True),
        (lambda writer: writer.add_provider_error("It removes the message with the rules."), False),
        (lambda writer: writer.add_line({"$patch": {"removeIds": [writer.history[-1]["id"]]}}), False),
        (lambda writer: writer.compact("Summary"), False),
    ],
)
def test_the_rules_are_given_again_once_the_history_has_lost_them(tmp_path, change_history, has_rules):
    writer = GeminiWriter(tmp_path)
    assert has_current_rules(bytes(writer.unsaved_bytes).splitlines(), writer.session) is None
    writer.add_message("user", [{"text": format_heading(writer.session, is_interactive=True)}])

    lines = change_history(writer).drain_buffer().splitlines(keepends=True)

    assert has_current_rules(lines, writer.session) is has_rules
