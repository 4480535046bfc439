"""The evidence of a `finished` item, from each harness's transcript."""

import pytest

from oko.core.entries import TranscriptSource
from oko.core.inbox.evidence import describe_evidence
from oko.core.transcripts.activity_builder import build_activity
from oko.io.transcripts.summary import ReaderCheckpoint
from tests.support.attention.signs import CALL_IDS, write_call, write_commit
from tests.support.transcripts.readers import save_and_read_activity
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter


@pytest.fixture
def claude(tmp_path):
    return ClaudeWriter(tmp_path).add_user_message("Fix the parser.")


@pytest.fixture
def codex(tmp_path):
    return CodexWriter(tmp_path).add_user_message("Fix the parser.")


def write_edit(writer, path, error=False):
    block = {"type": "tool_use", "id": next(CALL_IDS), "name": "Edit", "input": {"file_path": path}}
    writer.add_assistant_record(block, "tool_use").add_tool_result(block["id"], "ok", error=error)


def write_patch(writer, *paths):
    headers = "".join(f"*** Update File: {path}\n@@\n" for path in paths)
    write_call(writer, f"apply_patch <<'EOF'\n*** Begin Patch\n{headers}*** End Patch\nEOF")


def write_exit(writer, command, exit_code):
    writer.add_item("CommandExecution", id="exec-2", command=["bash", "-lc", command], exit_code=exit_code)


def write_script_output(writer, call):
    writer.record("response_item", type="custom_tool_call_output", call_id=call, output="")


def read_evidence(writer):
    return describe_evidence(save_and_read_activity(writer.add_answer("Done.")))


def test_files_commits_the_last_check_and_later_edits_are_counted(claude):
    for path in ("/srv/app/a.py", "b.py", "a.py"):
        write_edit(claude, path)
    write_call(claude, "pytest", error=True)
    write_call(claude, "uv run pytest -x 2>&1")
    write_commit(claude)
    for path in ("c.py", "a.py"):
        write_edit(claude, path)
    write_edit(claude, "rejected.py", error=True)

    assert read_evidence(claude) == "3 files, 1 commit, `pytest` passed, 2 edits since"


def test_every_harness_reports_its_turn_and_not_an_earlier_one(create_session):
    writer = create_session()
    write_patch(writer, "a.py", "b.py")
    write_commit(writer)
    write_call(writer, "cargo test", error=True)
    assert read_evidence(writer) == "2 files, 1 commit, `cargo test` failed"

    assert read_evidence(writer.add_user_message("Thanks.")) is None


@pytest.mark.parametrize(
    ("command", "error", "expected_evidence"),
    [
        ("cd app && CI=1 npm run test:unit -- -u", False, "`npm run test:unit` passed"),
        (".venv/bin/python -m pytest > log 2>&1", True, "`pytest` failed"),
        ("ruff check . && mypy", False, "`mypy` passed"),
        ("pytest && git push", True, "`pytest && git push` failed"),
        ("pytest | tail -5", False, "`pytest` ran"),
        ("make test; echo done", False, "`make test` ran"),
        ("go test ./... || true", False, "`go test` ran"),
        ("pytest &", False, "`pytest` ran"),
        ("pip install pytest", False, None),
        ("cat pytest.ini", False, None),
        ("echo 'then; pytest -x'", False, None),
        ("python - <<EOF\npytest\nEOF", False, None),
    ],
)
def test_an_outcome_is_stated_only_if_the_exit_status_is_the_checks(
    claude, command, error, expected_evidence
):
    assert read_evidence(write_call(claude, command, error=error)) == expected_evidence


def test_a_check_in_the_background_has_no_outcome(claude):
    claude.add_tool_call("c", "pytest").add_background_result("c", "task1")

    assert read_evidence(claude) == "`pytest` ran, 1 background task running"


def test_an_interrupted_check_is_not_a_failure(claude):
    assert read_evidence(write_call(claude, "pytest", "Interrupted by user", error=True)) is None


def test_a_codex_check_receives_its_outcome_from_the_exit_before_its_result(codex):
    write_exit(codex.add_tool_call("c", "pytest"), "pytest", 0)
    write_script_output(codex, "c")

    assert read_evidence(codex) == "`pytest` passed"


def test_a_codex_check_that_outlives_its_call_preserves_the_edits_since_its_start(codex):
    write_script_output(codex.add_tool_call("c", "pytest"), "c")
    write_patch(codex, "a.py")
    write_exit(codex, "pytest", 0)

    assert read_evidence(codex) == "1 file, `pytest` passed, 1 edit since"


def write_subagent_edit(writer, path, error=False):
    block = {"type": "tool_use", "id": next(CALL_IDS), "name": "Edit", "input": {"file_path": path}}
    result = {"type": "tool_result", "tool_use_id": block["id"], "content": "ok", "is_error": error}
    writer.add_assistant_record(block, "tool_use", isSidechain=True).add_user_record(
        [result], isSidechain=True
    )


def read_accumulator(source):
    list((checkpoint := ReaderCheckpoint(source)).read_entries())
    return checkpoint.accumulator


@pytest.mark.parametrize("has_own_file", [True, False])
def test_a_subagents_edits_count_by_their_time(claude, tmp_path, has_own_file):
    subagent = ClaudeWriter(tmp_path) if has_own_file else claude

    def write_subsequent_edit(path, error=False):
        subagent.now = claude.now
        write_subagent_edit(subagent, path, error)
        claude.now = subagent.now

    write_subsequent_edit("earlier_turn.py")
    claude.add_answer("Done.").add_user_message("Go on.")
    write_subsequent_edit("/srv/app/checked.py")
    write_call(claude, "pytest")
    write_subsequent_edit("late.py")
    write_subsequent_edit("rejected.py", error=True)
    source = TranscriptSource(str(claude.add_answer("Done.").save().path), "claude", claude.session)
    subagent_source = TranscriptSource(str(subagent.save().path), "claude", claude.session, "helper")
    subagent_files = [read_accumulator(subagent_source)] if has_own_file else []

    activity = build_activity(read_accumulator(source), source, subagent_files, None, None)

    assert activity.turn_evidence.files == ("checked.py", "late.py")
    assert describe_evidence(activity) == "2 files, `pytest` passed, 1 edit since"


def test_every_harness_preserves_the_answered_turn_that_a_message_followed(create_session):
    writer = create_session()
    write_patch(writer, "a.py")

    activity = save_and_read_activity(writer.add_answer("Done.").add_user_message("Next."))

    turn = activity.previous_turn
    assert (turn.final_text, turn.evidence.files, turn.followed_at) == (
        "Done.",
        ("a.py",),
        activity.last_message_at,
    )
