"""OpenCode's launch, screens and hooks."""

import json

import pytest

from oko.core.errors import Refusal
from oko.core.screen_state import Composer, DialogKind, StartupScreen
from oko.harness import get_harness
from oko.harness.driver import Binding, LaunchRequest
from oko.harness.opencode.settings import parse_settings
from oko.io.terminal.screen import TerminalScreen

HARNESS = get_harness("opencode")
HOOK_COMMAND = ["python", "-m", "oko", "hooks", "run"]
CONVERSATION_ROWS = [
    "  ┃",
    "  ┃  △ Permission required",
    "  ┃   Allow once   Allow always   Reject",
    "  ┃",
    "",
]
COMPLETION_ROW = "  ┃ /models       Switch model".ljust(95) + "┃"


def build_plan(*args, env=frozendict(), **options):
    request = LaunchRequest(cwd="/", terminal_directory="/terminals/t1", env=env, args=args, **options)
    return HARNESS.driver.build_launch_plan(request)


def classify_rows(rows, cursor=None):
    """Draws `rows` at the bottom of a screen of 140 columns, beside a sidebar, as OpenCode 1.19.6 does."""
    screen = TerminalScreen(140, 24)
    top_row = 24 - len(rows)
    output = "\x1b]0;OC | Parser\x07\x1b[?2004h\x1b[?25l" + "".join(
        f"\x1b[{top_row + index};1H{row}\x1b[101Gsidebar" for index, row in enumerate(rows)
    )
    if cursor:
        output += f"\x1b[{top_row + cursor[1]};{cursor[0] + 1}H\x1b[?25h"
    screen.feed(output.encode())
    return HARNESS.driver.classify_screen(screen)


def build_composer_rows(*draft_rows, footer="tab agents  ctrl+p commands"):
    panel_rows = ["", *draft_rows, "", "Build · model"]
    return [*(f"  ┃  {row}" for row in panel_rows), "  ╹" + "▀" * 93, f"   {footer}"]


def test_composer_excludes_the_sidebar_the_completions_and_a_quoted_dialog():
    rows = [*CONVERSATION_ROWS, COMPLETION_ROW, *build_composer_rows("one", "二 two")]
    assert classify_rows(rows, (11, 8)) == Composer("one\n二 two")
    rows = build_composer_rows("", footer="[⋯]  esc interrupt")
    assert classify_rows(rows, (5, 1)) == Composer(busy=True)
    rows[-2] = ""  # as in a transparent theme
    assert classify_rows(rows, (5, 1)) == Composer(busy=True)


def test_shell_mode_and_menus_are_no_composer():
    assert (
        classify_rows(build_composer_rows("", footer="esc exit shell mode"), (5, 1)).kind is DialogKind.MENU
    )
    for title, kind in {"Select model": DialogKind.MENU, "Connect a provider": DialogKind.STARTUP}.items():
        rows = [" " * 44 + title.ljust(49) + "esc", " " * 44 + "Search", "", *build_composer_rows("")]
        assert classify_rows(rows, (44, 1)).kind is kind
    assert classify_rows(["Loading plugins..."]) == StartupScreen()


@pytest.mark.parametrize(
    ("hints", "kind"),
    [
        (" Allow once   Allow always   Reject     ⇆ select  enter confirm", DialogKind.PERMISSION),
        ("↑↓ select  enter submit  esc dismiss", DialogKind.QUESTION),
        ("enter confirm  esc cancel", DialogKind.UNKNOWN),
    ],
)
def test_only_the_last_panel_is_a_request(hints, kind):
    dialog = classify_rows([*CONVERSATION_ROWS, "  ┃", "  ┃  $ touch a", "  ┃", f"  ┃  {hints}", "  ┃"])
    assert (dialog.kind, bool(dialog.allow)) == (kind, kind is DialogKind.PERMISSION)
    assert kind is DialogKind.UNKNOWN or dialog.text == "$ touch a"


@pytest.mark.parametrize(
    ("args", "env", "cause"),
    [
        (["--agent", "plan", "run", "x"], {}, "runs no session"),
        (["--pure"], {}, "loads no plugin"),
        ([], {"OPENCODE_PURE": "1"}, "loads no plugin"),
        ([], {"OPENCODE_DB": ":memory:"}, "writes no transcript"),
        (["--port=4096"], {}, "OPENCODE_SERVER_PASSWORD"),
        (["-m", "sonnet"], {}, "PROVIDER/MODEL"),
        ([], {"OPENCODE_CONFIG_CONTENT": "[]"}, "OPENCODE_CONFIG_CONTENT is invalid"),
    ],
)
def test_unusable_launch_is_refused(args, env, cause):
    with pytest.raises(Refusal, match=cause):
        build_plan(*args, env=env)


@pytest.mark.parametrize(
    ("command", "opens_session"),
    [
        (["sh", "-c", 'opencode "$@"', "sh"], False),
        (["mise", "run", "agent"], False),
        (["python", "-m", "wrapper", "--continue"], True),
        (["uv", "run", "/bin/opencode", "-c"], True),
        (["opencode", "-c"], True),
    ],
)
def test_arguments_of_a_wrapper_are_not_those_of_opencode(command, opens_session):
    settings = build_plan(program=command).files["oko/settings.mjs"]
    assert f'"opensSession": {json.dumps(opens_session)}' in settings


def test_resume_replaces_the_session_and_the_model():
    plan = build_plan("-c", "--fork", "-m", "a/one", model="a/two", resume=Binding("ses_new"))
    assert plan.args == ["--session", "ses_new", "--model", "a/two"]
    settings, prompt = HARNESS.driver.argument_syntax.split_prompt(["--prompt", "Go.", "--agent", "plan"])
    assert (settings, prompt) == (["--agent", "plan"], ["--prompt", "Go."])


def test_launch_keeps_the_users_settings_and_drops_those_of_a_parent_agent(tmp_path):
    (path := tmp_path / "tui.jsonc").write_text(
        '{"theme": "a//b", // mine\n"plugin": [["./mine.js", {}], "file:///t0/oko/channel_plugin.mjs",]}'
    )
    inline_settings = json.dumps({"instructions": ["mine.md", "/t0/oko/rules.md"]})
    plan = build_plan(env={"OPENCODE_TUI_CONFIG": str(path), "OPENCODE_CONFIG_CONTENT": inline_settings})
    assert json.loads(plan.files["oko/tui.json"]) == {
        "theme": "a//b",
        "plugin": [[f"{tmp_path}/mine.js", {}], "file:///terminals/t1/oko/channel_plugin.mjs"],
    }
    instructions = json.loads(plan.env["OPENCODE_CONFIG_CONTENT"])["instructions"]
    assert instructions == ["mine.md", "/terminals/t1/oko/rules.md"]


@pytest.mark.parametrize(
    "content",
    [
        "// only a comment",
        "{}",
        '{"theme": "a", "nested": {"plugin": []}} // "plugin": [',
        '/* { */ {"theme": "}", "plugin": [ // mine\n"mine",],}',
    ],
)
def test_hooks_keep_the_users_plugins_and_comments(content):
    hooks, settings = HARNESS.hooks, parse_settings(content, "plugin")

    new_content = hooks.add_hooks(hooks.add_hooks(content, ["older"]), HOOK_COMMAND)

    own_entry, *other_entries = parse_settings(new_content, "plugin")["plugin"]
    assert (own_entry[1]["command"], other_entries) == (HOOK_COMMAND, settings.get("plugin", []))
    assert hooks.add_hooks(new_content, HOOK_COMMAND) == new_content
    assert "mine" not in hooks.extract_own_content(new_content) != ""
    stripped_content = hooks.remove_hooks(new_content)
    assert parse_settings(stripped_content, "plugin") == {"plugin": []} | settings
    assert stripped_content.count("//") == content.count("//")


def test_roots_are_the_databases_and_never_the_data_directory(tmp_path):
    directory = tmp_path / ".local/share/opencode"
    for name in ("snapshot", "storage/session", "opencode-dev.db", "opencode.db-wal"):
        (directory / name).mkdir(parents=True)
    roots = HARNESS.transcripts.list_roots({"HOME": str(tmp_path), "OPENCODE_DB": "own"})
    assert roots == [
        f"{directory}/{name}" for name in ("own", "opencode.db", "opencode-dev.db", "storage/session")
    ]
