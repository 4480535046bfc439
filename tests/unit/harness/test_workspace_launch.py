"""What a launch in a workspace adds: the `done` tool, and the trust of the main checkout."""

import json
import re
import tomllib

import pytest

from oko.harness import get_harness
from oko.harness.claude import driver as claude_driver
from oko.harness.driver import Binding, LaunchRequest, ToolServer

SERVER = ToolServer(
    name="work", tool="done", command=['/a.b "😀"\\\x7f/python', "-m", "x"], env={"HOME": "/h"}
)
WORKTREE = "app.git/.worktrees/fix"


@pytest.fixture
def build_plan(tmp_path):
    """Launches in a subdirectory of a submodule's worktree, whose git directory is outside its checkout."""
    for checkout, git_directory in {"app.git": "modules/app", WORKTREE: "modules/app/worktrees/fix"}.items():
        (tmp_path / checkout / "src").mkdir(parents=True)
        (tmp_path / checkout / ".git").write_text(f"gitdir: {tmp_path}/super/.git/{git_directory}\n")

    def build_plan(harness, *args, **options):
        request = LaunchRequest(
            cwd=f"{tmp_path}/{WORKTREE}/src",
            source_directory=f"{tmp_path}/app.git/src",
            terminal_directory="/terminal",
            env={"HOME": str(tmp_path)},
            program=[harness],
            args=args,
            **{"socket": "/terminal/channel", **options},
        )
        return get_harness(harness).driver.build_launch_plan(request)

    return build_plan


def parse_codex_settings(argv):
    settings = re.findall("\0--config[=\0]([^\0]*)", "\0".join(["", *argv]))
    return tomllib.loads("\n".join(dict.fromkeys(settings)))


def write_settings(path, text):
    path.parent.mkdir(parents=True)
    path.write_text(text)


@pytest.mark.parametrize("resume", [None, Binding("session", "/transcript")])
@pytest.mark.parametrize("socket", [None, "/terminal/channel"])
def test_codex_receives_the_approved_tool_in_the_process_that_runs_its_turns(build_plan, socket, resume):
    plan = build_plan("codex", tool_server=SERVER, socket=socket, resume=resume)

    assert plan.has_channel == bool(socket)
    argv = plan.launcher[: plan.launcher.index("app-server")] if socket else plan.args
    config = parse_codex_settings(argv)["mcp_servers"]["work"]
    assert ([config["command"], *config["args"]], config["env"]) == (SERVER.command, SERVER.env)
    assert config["tools"] == {"done": {"approval_mode": "approve"}}


@pytest.mark.parametrize("resume", [None, Binding("session", "/transcript")])
@pytest.mark.parametrize("socket", [None, "/terminal/channel"])
def test_claude_receives_the_approved_tool_and_preserves_the_users_flags(build_plan, socket, resume):
    args = build_plan(
        "claude", "--allowedTools", "Edit", tool_server=SERVER, socket=socket, resume=resume
    ).args

    flags = dict(argument.split("=", 1) for argument in args if "=" in argument)
    config = json.loads(flags["--mcp-config"])["mcpServers"]["work"]
    assert ([config["command"], *config["args"]], config["env"]) == (SERVER.command, SERVER.env)
    assert (flags["--allowedTools"], args[-2:]) == ("mcp__work__done", ["--allowedTools", "Edit"])


def test_claude_receives_no_tool_under_a_managed_mcp_configuration(build_plan, tmp_path, monkeypatch):
    write_settings(path := tmp_path / "policy/managed-mcp.json", "{}")
    monkeypatch.setattr(claude_driver, "_MANAGED_MCP_PATHS", [path])

    assert build_plan("claude", tool_server=SERVER).args == build_plan("claude").args


@pytest.mark.parametrize(
    ("levels", "expected_directories"),
    [
        ({"app.git": "trusted"}, [f"{WORKTREE}/src", WORKTREE]),
        ({"app.git/src": "trusted"}, [f"{WORKTREE}/src"]),
        ({"app.git": "trusted", "app.git/src": "untrusted"}, []),
        ({"app.git": "trusted", WORKTREE: "untrusted"}, []),
        ({"super": "trusted"}, []),
    ],
)
def test_codex_trusts_only_the_counterpart_of_a_trusted_directory(
    build_plan, tmp_path, levels, expected_directories
):
    entries = (f'[projects."{tmp_path}/{name}"]\ntrust_level = "{level}"\n' for name, level in levels.items())
    write_settings(tmp_path / ".codex/config.toml", "".join(entries))

    plan = build_plan("codex")

    assert parse_codex_settings(plan.launcher).get("projects", {}) == {
        f"{tmp_path}/{name}": {"trust_level": "trusted"} for name in expected_directories
    }
    assert ("--cd" in plan.args) == (not expected_directories)  # with which Codex asks


@pytest.mark.parametrize(
    ("decisions", "args", "is_approved"),
    [
        ({"app.git/src": True}, (), True),
        ({"app.git/src": True}, ("--no-approve",), False),
        ({"app.git/src": True, "app.git": False}, (), False),
        ({"app.git/src": False}, (), False),
        ({"app.git/other": True}, (), False),
    ],
)
def test_pi_trusts_only_the_counterpart_of_a_trusted_directory(
    build_plan, tmp_path, decisions, args, is_approved
):
    store = {f"{tmp_path}/{name}": decision for name, decision in decisions.items()}
    write_settings(tmp_path / ".pi/agent/trust.json", json.dumps(store))

    assert ("--approve" in build_plan("pi", *args).args) == is_approved


@pytest.mark.parametrize("text", ["[", "projects = 1", "[]"])
def test_malformed_settings_trust_nothing(build_plan, tmp_path, text):
    for name in (".codex/config.toml", ".pi/agent/trust.json"):
        write_settings(tmp_path / name, text)

    assert "--cd" in build_plan("codex").args
    assert "--approve" not in build_plan("pi").args
