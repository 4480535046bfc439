"""Installing and uninstalling the hooks, and their output under failures."""

import json
import socket
import subprocess

import pytest

from oko.io.storage.hook_targets import list_harnesses_with_hooks
from tests.support.ledger.hooks import freeze_service
from tests.support.ledger.ledgers import RULE_TEXT, SPECIAL_CHARACTER_RULE, Ledger, run_hook

SETTINGS_TEXT = (
    '\ufeff{\r\n\t"env": {"TOKEN": "kept-secret", "É": "\\ud83d"},\r\n'
    '\t"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "mine"}]}]}}'
)


def snapshot_files(oko):
    paths = (path for path in oko.home.rglob("*") if ".oko" not in path.relative_to(oko.home).parts)
    return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def create_settings_file(oko, content=SETTINGS_TEXT):
    (oko.home / ".claude").mkdir()
    (target := oko.home / "dotfiles.json").write_bytes(content.encode())
    target.chmod(0o640)
    (link := oko.home / ".claude/settings.json").symlink_to(target)
    return link


def run_doctor_check(oko, check):
    check_results = json.loads(oko.run("doctor", "--json").stdout)["checks"]
    return [(row["status"], row["detail"]) for row in check_results if row["check"] == check]


def test_install_prints_the_change_preserves_other_settings_and_is_exactly_reversible(oko):
    path = create_settings_file(oko)
    Ledger(oko).create_rule()
    files_before = snapshot_files(oko)
    assert "would change" in oko.get_output("hooks", "install", "--dry-run")
    assert snapshot_files(oko) == files_before

    output = oko.get_output("hooks", "install")

    assert "+ hooks.SessionStart:" in output
    assert ", pi: every session, in every directory, gets the global rules and" in output
    assert (RULE_TEXT in output, "kept-secret" in output) == (True, False)
    settings, original_settings = json.loads(path.read_bytes()), json.loads(SETTINGS_TEXT.encode())
    assert (settings["env"], settings["hooks"]["SessionStart"][:1]) == (
        original_settings["env"],
        original_settings["hooks"]["SessionStart"],
    )
    assert path.read_bytes().startswith("\ufeff{\r\n\t".encode())
    installed_files = snapshot_files(oko)
    assert oko.get_output("hooks", "install").count("no change to") == len(list_harnesses_with_hooks())
    assert snapshot_files(oko) == installed_files

    oko.get_output("hooks", "uninstall")
    assert snapshot_files(oko) == files_before
    assert oko.get_output("hooks", "uninstall").count("no change to") == len(list_harnesses_with_hooks())


def test_uninstall_preserves_later_user_changes(oko):
    path = create_settings_file(oko, "{}")
    oko.get_output("hooks", "install", "--harness", "Claude")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"theme": "dark"}))

    oko.get_output("hooks", "uninstall")

    assert json.loads(path.read_text()) == {"theme": "dark"}


@pytest.mark.parametrize("content", ["{ // a comment\n}", "[]", '{"hooks": {"Stop": 1}}'])
def test_one_unreadable_settings_file_affects_no_other_cli(oko, content):
    (oko.home / ".codex").mkdir()
    (oko.home / ".codex/hooks.json").write_text(content)
    files_before = snapshot_files(oko)

    assert "hooks.json cannot be used" in oko.run_expecting_error("hooks", "install", "--harness", "codex")
    assert snapshot_files(oko) == files_before

    assert "codex: not installed:" in oko.get_output("hooks", "install")
    assert (oko.home / ".codex/hooks.json").read_text() == content
    assert (oko.home / ".claude/settings.json").exists()


def test_a_custom_config_directory_is_used_by_install_and_found_by_uninstall(oko):
    oko.get_output("up")
    oko.get_output("hooks", "install", env={"CLAUDE_CONFIG_DIR": str(oko.home / "work")})
    assert (oko.home / "work/settings.json").exists()

    oko.get_output("hooks", "uninstall")
    assert snapshot_files(oko) == {}


def test_doctor_distinguishes_uninstalled_working_and_deleted_hooks(oko):
    assert [status for status, _ in run_doctor_check(oko, "hooks")] == ["note"]
    oko.get_output("hooks", "install")
    (oko.home / ".pi/agent/extensions/oko-rules.js").unlink()

    results = run_doctor_check(oko, "hooks")

    by_harness = dict(zip(list_harnesses_with_hooks(), results, strict=True))
    statuses = {harness: status for harness, (status, _) in by_harness.items()}
    assert statuses == dict.fromkeys(by_harness, "ok") | {"codex": "note", "pi": "problem"}
    assert ("trust it" in by_harness["codex"][1], "is missing" in by_harness["pi"][1]) == (True, True)


def test_install_here_limits_rules_to_sessions_of_the_repository(oko):
    ledger = Ledger(oko)
    (oko.project / ".git").mkdir()
    ledger.create_rule("Always here.", cwd=str(oko.project))
    ledger.create_rule("Never elsewhere.", cwd=str(oko.home))
    assert "any other gets none" in oko.get_output("hooks", "install", "--here")

    context = run_hook(oko, cwd=str(oko.project / "src"))
    assert ("Always here." in context, "Never elsewhere." in context) == (True, False)
    assert run_hook(oko, cwd=str(oko.home)) is None

    oko.get_output("hooks", "install")
    oko.get_output("hooks", "uninstall", "--here")
    assert "Never elsewhere." in run_hook(oko)


def test_a_rule_recorded_with_no_service_reaches_the_next_session(oko, ledger):
    assert "no standing rules" in run_hook(oko)
    transcript = ledger.create_session(SPECIAL_CHARACTER_RULE)
    oko.get_output("tasks", "kind", transcript.session, "last", "rule", "--by", transcript.session)
    transcript.path.unlink()
    ledger.record_unstored_rule(ledger.create_session(RULE_TEXT).session, 1)

    context = run_hook(oko)

    assert f'in "{oko.project}":\n{SPECIAL_CHARACTER_RULE}\n' in context
    assert RULE_TEXT in context


def test_rules_above_one_hooks_limit_arrive_in_further_parts_and_then_in_a_file(oko):
    ledger = Ledger(oko)
    ledger.create_rule(long_rule := "Never " + "x" * 12_000 + " end")
    assert run_hook(oko, part=2).count("x end") == 1
    assert (run_hook(oko, part=3), list(oko.state.glob("rules/*"))) == (None, [])
    transcript = ledger.create_rule(oversized_rule := "Always " + "y" * 50_000)

    context = run_hook(oko, part=2)

    (path,) = oko.state.glob("rules/*")
    assert f'read the whole file "{path}"' in context
    assert (long_rule in path.read_text(), oversized_rule in path.read_text()) == (True, True)
    oko.get_output("tasks", "withdraw", transcript.session, 1)
    assert ("read the whole file" in run_hook(oko, part=2), "yyy" in path.read_text()) == (False, False)


def test_a_session_is_instructed_to_record_rules_unless_a_model_classifies_its_messages(
    oko, classifier_model
):
    supervisor = oko.start("lead", "--role", "supervisor")["session"]
    assert f"oko tasks kind {supervisor} last rule --by {supervisor}" in run_hook(oko, session_id=supervisor)
    classifier_model.serve_model(oko)
    assert "tasks kind" not in run_hook(oko, session_id=supervisor)
    assert "tasks kind new-session" in run_hook(oko)


@pytest.mark.parametrize("hook_input", ["", "not JSON", "[1]", '{"cwd": 3, "session_id": null}'])
def test_the_hook_prints_the_rules_for_any_input(oko, hook_input):
    Ledger(oko).create_rule()
    assert RULE_TEXT in oko.get_output("hooks", "run", input=hook_input)


@pytest.mark.timeouts(hook_ping=1)
def test_the_hook_prints_the_rules_despite_a_suspended_service_and_an_open_stdin(oko, ledger):
    oko.get_output("up")
    ledger.create_rule()

    with freeze_service(oko), oko.spawn("hooks", "run") as process:
        text = process.stdout.read()
        assert (RULE_TEXT in text, "could not read" in text, process.wait()) == (True, False, 0)


@pytest.mark.timeouts(hook=2)
def test_an_unresponsive_database_is_reported_to_the_agent(oko):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        context = run_hook(
            oko,
            env={
                "OKO_DATABASE_URL": f"postgresql://a:hush@127.0.0.1:{unresponsive_server.getsockname()[1]}/x"
            },
        )
    assert ("could not read" in context, "no standing rules" in context, "hush" in context) == (
        True,
        False,
        False,
    )


def test_a_removed_oko_executable_is_reported_to_the_agent(oko):
    oko.get_output("hooks", "install")
    group, *_ = json.loads((oko.home / ".claude/settings.json").read_text())["hooks"]["SessionStart"]
    command = "/removed" + group["hooks"][0]["command"]

    result = subprocess.run(["sh", "-c", command], env=oko.env, capture_output=True, check=True)

    assert "its hook did not run" in json.loads(result.stdout)["hookSpecificOutput"]["additionalContext"]


def test_uninstall_ignores_a_file_that_oko_never_modified(oko):
    create_settings_file(oko, "{ // a comment\n}")
    files_before = snapshot_files(oko)
    oko.get_output("hooks", "install", "--harness", "pi")

    oko.get_output("hooks", "uninstall")

    assert snapshot_files(oko) == files_before


def test_a_session_that_outlives_the_hook_receives_no_other_projects_rules(oko):
    (oko.project / ".git").mkdir()
    Ledger(oko).create_rule("Never elsewhere.", cwd=str(oko.home))
    oko.get_output("hooks", "install", "--here")

    oko.get_output("hooks", "uninstall")
    assert run_hook(oko) is None

    oko.get_output("hooks", "install")
    assert "Never elsewhere." in run_hook(oko)


def test_withdrawing_a_rule_also_withdraws_its_duplicates(oko, ledger):
    first_transcript, _, other_project = (
        ledger.create_rule(),
        ledger.create_rule(),
        ledger.create_rule(cwd="/srv/other"),
    )
    ledger.create_rule("Always test.")

    output = oko.get_output("tasks", "withdraw", first_transcript.session, 1)

    assert ("1 repeat in" in output, f"`oko tasks withdraw {other_project.session} 1`" in output) == (
        True,
        True,
    )
    assert {(rule["text"], rule["cwd"]) for rule in ledger.list_rules()} == {
        (RULE_TEXT, "/srv/other"),
        ("Always test.", str(oko.project)),
    }
    oko.get_output("tasks", "withdraw", other_project.session, 1)
    assert RULE_TEXT not in run_hook(oko)


def test_an_unstored_rule_with_a_deleted_transcript_does_not_fail_the_hook(oko):
    ledger = Ledger(oko)
    ledger.create_rule()
    deleted_transcript = ledger.create_session("Never lose me.")
    ledger.record_unstored_rule(deleted_transcript.session, 1)
    deleted_transcript.path.unlink()

    context = run_hook(oko)

    assert (RULE_TEXT in context, "could not read" in context) == (True, False)
    assert f"tasks map --session {deleted_transcript.session}` shows how it begins" in context
    assert ledger.get_task_map(deleted_transcript.session)[0]["text"] == "Never lose me."


def test_uninstall_removes_an_extension_resaved_with_a_bom_and_crlf(oko):
    oko.get_output("hooks", "install", "--harness", "pi")
    path = oko.home / ".pi/agent/extensions/oko-rules.js"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")

    oko.get_output("hooks", "uninstall")

    assert snapshot_files(oko) == {}
