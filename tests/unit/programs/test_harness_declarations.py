"""The `[harness.NAME]` tables of the configuration, and the hooks and roots that follow from them."""

import pytest

from oko.core.errors import Refusal
from oko.core.terminals import LaunchRecord
from oko.io.storage.config import find_message_refusal, load_config
from oko.io.storage.hook_installer import HookInstaller
from oko.io.storage.hook_targets import find_hook_targets
from oko.io.system.home import Home
from oko.io.transcripts.declared_roots import DeclaredRoots

ACCOUNTS_CONFIG = """
[harness.Work]
extends = "claude"
env = { CLAUDE_CONFIG_DIR = "~/work", API_TOKEN = "secret" }
[harness.work-fast]
extends = "work"
command = ["~/bin/fast", "--flag"]
[harness.wrapped]
extends = "claude"
command = ["/opt/claude"]
[harness.rooted]
extends = "codex"
roots = ["~/other/sessions"]
"""


def write_config(tmp_path, text):
    (tmp_path / ".oko").mkdir(exist_ok=True)
    (tmp_path / ".oko/config.toml").write_text(text)
    return Home(str(tmp_path))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[harness.a]\nextends = "cluade"', r"\[harness.a\] extends 'cluade', which is none of .*claude"),
        ('[harness.a]\nextends = "b"\n[harness.b]\nextends = "a"', "cycle a -> b -> a"),
        ('[harness.a]\nextends = "a"', "cycle a -> a"),
        ('[harness.claude]\nextends = "codex"', "is built in"),
        ('[harness.command]\ncommand = ["sh"]', "is reserved"),
        ('[harness.a]\nextends = "claude"\ncommand = []', "is empty"),
        ('[harness.a]\ncommand = [""]', "must start with a program"),
        ('[harness.a]\ncommand = ["./run"]', "absolute path"),
        ("[harness.cluade]\nchannel = false", "the harness is one of .*cluade"),
        ('[harness."a,b"]\ncommand = ["sh"]', "the name of"),
        ('[harness.a]\ncommand = ["sh"]\n[harness.A]\ncommand = ["sh"]', "appears twice"),
        ('[harness.a]\ncommand = ["sh"]\nroots = ["/a"]', "add `extends`"),
        ('[harness.a]\ncommand = ["sh"]\nidleAfter = 0', "idleAfter"),
        ('[harness.a]\nextends = "pi"\nacceptsMessages = true', "for a plain program"),
        ('[harness.a]\nextends = "pi"\nenv = { HOME = "/a" }', "cannot set 'HOME'"),
    ],
)
def test_a_wrong_declaration_is_refused_with_its_cause(tmp_path, text, expected):
    with pytest.raises(Refusal, match=expected):
        load_config(write_config(tmp_path, text))


def test_a_declaration_inherits_its_account_and_stores_no_secret(tmp_path):
    home = write_config(tmp_path, 'defaultHarness = "work-fast"' + ACCOUNTS_CONFIG)
    harness = load_config(home).resolve_harness(home, "WORK-FAST")

    assert (harness.base, harness.command) == ("claude", (f"{tmp_path}/bin/fast", "--flag"))
    assert harness.root_env == {"CLAUDE_CONFIG_DIR": f"{tmp_path}/work"}
    assert harness.build_declaration().variables == ("API_TOKEN",)
    assert "secret" not in repr((harness, harness.build_declaration()))


def test_a_root_tells_the_declared_harness(tmp_path):
    home = write_config(tmp_path, ACCOUNTS_CONFIG)
    roots = DeclaredRoots(home, load_config(home))

    assert roots.find_harness("claude", f"{tmp_path}/work/projects/a/b.jsonl") == "work"
    assert roots.find_harness("claude", f"{tmp_path}/.claude/projects/a/b.jsonl") is None
    assert roots.find_harness("codex", f"{tmp_path}/other/sessions/b.jsonl") == "rooted"


def test_each_account_gets_its_own_hooks_which_outlive_its_declaration(tmp_path):
    home = write_config(tmp_path, ACCOUNTS_CONFIG)
    targets = find_hook_targets(home, {})
    assert targets["wrapped"] == targets["claude"]
    assert targets["work-fast"] == targets["work"] == ("claude:work", f"{tmp_path}/work/settings.json")
    assert targets["rooted"].path.startswith(f"{tmp_path}/other/")

    (installer := HookInstaller(home, {})).plan_install(targets["work"], None)
    installer.apply_changes()
    assert "--harness claude:work" in (tmp_path / "work/settings.json").read_text()
    assert not (tmp_path / ".claude").exists()

    installer = HookInstaller(write_config(tmp_path, ""), {})
    installer.plan_uninstall(*installer.select_targets(["work"], include_undeclared=True), None)
    installer.apply_changes()
    assert not (tmp_path / "work").exists()


def test_messages_are_accepted_only_for_the_command_that_runs(tmp_path):
    home = write_config(tmp_path, '[harness.a]\ncommand = ["sh"]')
    declaration = load_config(home).resolve_harness(home, "a").build_declaration()
    launch = LaunchRecord(id="t", name="n", harness="command", declaration=declaration, cwd="/", started_at=0)

    assert "acceptsMessages = true under [harness.a]" in find_message_refusal(home, launch)
    write_config(tmp_path, '[harness.a]\ncommand = ["aider"]\nacceptsMessages = true')
    assert "another `command`" in find_message_refusal(home, launch)
    write_config(tmp_path, "[harness")
    assert "cannot be read" in find_message_refusal(home, launch)
    write_config(tmp_path, '[harness.a]\ncommand = ["sh"]\nacceptsMessages = true')
    assert find_message_refusal(home, launch) is None
