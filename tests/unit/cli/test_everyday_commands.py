"""The rules of the everyday commands that need no service."""

import subprocess
import sys

import pytest

from oko.cli.command_registry import find_command
from oko.cli.inbox_cycle import InboxCycle, list_inbox_terminals
from oko.core.errors import Refusal, UsageError
from oko.core.work.names import derive_attempt_names
from oko.io.storage.config import Config, load_config, reload_config
from oko.io.system.home import Home
from oko.io.system.repository import read_branch


@pytest.mark.parametrize(
    ("arguments", "expected_values"),
    [(["a,b", "Go."], ("a,b", "Go.")), (["Go."], (None, "Go.")), (["a", "--", "-x"], ("a", "-x"))],
)
def test_an_optional_positional_yields_its_value_to_a_required_one(arguments, expected_values):
    args = find_command(["send"]).parse_args(arguments)

    assert (args.names, args.text) == expected_values


def test_a_missing_required_positional_is_reported():
    with pytest.raises(UsageError, match="oko rename requires <new>"):
        find_command(["rename"]).parse_args([])


@pytest.mark.parametrize(
    ("name", "harnesses", "expected_names"),
    [
        ("fix", ["pi"], ["fix"]),
        ("fix", ["pi", "codex", "pi"], ["fix-pi-1", "fix-codex", "fix-pi-2"]),
    ],
)
def test_each_new_agent_receives_a_distinct_name(name, harnesses, expected_names):
    assert derive_attempt_names(name, harnesses) == expected_names


def test_the_cycle_visits_every_agent_before_it_repeats_one():
    inbox_cycle, visited_ids = InboxCycle(), ["b"]
    for _ in range(6):
        visited_ids.append(inbox_cycle.select_next(["a", "b", "a", "c"], visited_ids[-1]))

    assert visited_ids == ["b", "a", "c", "a", "b", "c", "a"]


@pytest.mark.parametrize("terminal_ids", [[], ["a"]])
def test_the_cycle_never_selects_the_current_agent(terminal_ids):
    assert InboxCycle().select_next(terminal_ids, "a") is None


def test_ended_and_external_agents_are_not_attachable():
    replies = {
        "sessions.terminals": {"terminals": [{"id": "t1", "state": "ended"}, {"id": "t2", "state": "idle"}]},
        "inbox.list": {"items": [{"terminal": None}, {"terminal": "t1"}, {"terminal": "t2"}]},
    }

    assert list_inbox_terminals(replies.get) == [("t2", {"terminal": "t2"})]


def test_the_branch_is_read_in_a_checkout_and_in_a_linked_worktree(tmp_path):
    def run_git(*arguments):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.invalid"]
        env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, env=env, check=True, capture_output=True)

    run_git("init", "-b", "main")
    run_git("commit", "--allow-empty", "-m", "First")
    run_git("worktree", "add", "-b", "oko/fix", "linked")
    run_git("worktree", "add", "--detach", "detached")
    (tmp_path / "linked/src").mkdir()

    branches = [read_branch(str(tmp_path / path)) for path in (".", "linked/src", "detached", "deleted")]
    assert branches == ["main", "oko/fix", None, None]


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        ('nextKey = "n"', "nextKey is Ctrl with a letter"),
        ('detachKey = "ctrl+m"', "detachKey is Ctrl with a letter"),
    ],
)
def test_an_invalid_setting_is_refused_and_a_reload_preserves_the_previous_one(tmp_path, line, expected_text):
    home, previous_config = Home(str(tmp_path)), Config(next_key="ctrl+n")
    home.ensure_directory()
    (tmp_path / ".oko/config.toml").write_text(line)

    with pytest.raises(Refusal, match=expected_text):
        load_config(home)
    assert reload_config(home, previous_config) is previous_config


def test_the_common_commands_import_no_slow_module():
    verbs = ("attach", "end", "ls", "new", "next", "rename", "restart", "rules", "send", "sessions.names")
    modules = ", ".join(["oko.cli.attach", *(f"oko.cli.commands.{verb}" for verb in verbs)])
    program = f"import sys, {modules}; print(sorted(sys.modules.keys() & {{'attrs', 'trio', 'typing'}}))"

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
