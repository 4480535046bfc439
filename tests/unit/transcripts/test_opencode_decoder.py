"""OpenCode's sessions, from its event log, from its rows, and from its JSON tree."""

import json
import random
from contextlib import closing

import pytest

from oko.core.entries import Entry, TranscriptSource
from oko.core.transcripts.events import RequestUsage, TurnEnd
from oko.io.transcripts.reader import TranscriptReader
from oko.io.transcripts.summary import ReaderCheckpoint
from tests.support.transcripts.opencode_writer import DATABASE_PATH, OpenCodeWriter, open_database
from tests.support.transcripts.readers import (
    read_kinds_and_texts,
    read_session_entries,
    save_and_read_activity,
)

parametrize_log = pytest.mark.parametrize("has_log", [True, False])
TURN_ENTRIES = [
    *(("user", "Fix it."), ("thinking", "Where?"), ("assistant", "")),
    *(("tool_result", "1 failed"), ("assistant", "Fixed.")),
]


def add_turn(writer):
    writer.add_user_message("Fix it.").add_thinking("Where?").add_tool_call(
        call := writer.create_id("c"), "ls"
    )
    return writer.add_tool_result(call, "1 failed", error=True).add_answer("Fixed.")


def get_source(writer):
    return TranscriptSource(str(writer.path), "opencode", writer.session)


@parametrize_log
def test_turn_is_decoded_once(tmp_path, has_log):
    writer = add_turn(OpenCodeWriter(tmp_path, has_log=has_log))
    assert save_and_read_activity(writer).title == "Fix it."
    activity = save_and_read_activity(writer.update_session(title="Parser"))

    assert read_kinds_and_texts(tmp_path, writer.session) == TURN_ENTRIES
    assert (activity.title, activity.cwd, activity.model) == ("Parser", "/srv/app", "model-1")
    assert (activity.turn_open, activity.turn_end) == (False, TurnEnd.ANSWERED)
    events = TranscriptReader(get_source(writer)).read_events()
    assert [event.tokens.output for event in events if type(event) is RequestUsage] == [5, 5]


@parametrize_log
@pytest.mark.parametrize(
    ("error", "turn_end"),
    [
        ("The user rejected permission to use this specific tool call.", TurnEnd.INTERRUPTED),
        ("The user rejected permission to use this specific tool call with the following feedback: No", None),
    ],
)
def test_only_a_denial_without_a_reason_ends_the_turn(tmp_path, has_log, error, turn_end):
    writer = OpenCodeWriter(tmp_path, has_log=has_log).add_user_message("Go.").add_tool_call("c1", "rm x")
    assert save_and_read_activity(writer.finish_call("c1", status="error", error=error)).turn_end is turn_end


def test_turn_stays_open_for_a_prompt_that_arrived_during_the_response(tmp_path):
    writer = OpenCodeWriter(tmp_path).add_user_message("One.").add_thinking("Hm.").add_user_message("Two.")
    assert save_and_read_activity(writer.add_answer("First.")).turn_open
    assert save_and_read_activity(writer.add_provider_error("quota")).turn_end is TurnEnd.FAILED


def test_edits_and_commits_are_recorded(tmp_path):
    writer = OpenCodeWriter(tmp_path).add_user_message("Go.")
    writer.add_tool_call("c1", {"filePath": "/srv/app/a.py"}, "edit").add_tool_result("c1", "ok")
    writer.add_tool_call("c2", {"patchText": "*** Add File: b.py\n+x"}, "apply_patch").add_tool_result(
        "c2", "ok"
    )
    writer.add_tool_call("c3", "git commit -m x").add_tool_result("c3", "[main abc1234] x")
    activity = save_and_read_activity(writer)
    assert (activity.turn_evidence.files, activity.commits[0].ids) == (("a.py", "b.py"), ("abc1234",))


@parametrize_log
def test_compaction_replay_and_pruning_repeat_nothing(tmp_path, has_log):
    writer = OpenCodeWriter(tmp_path, has_log=has_log).add_user_message("Go.").add_tool_call("c1", "ls")
    part = writer.last_part
    writer.add_tool_result("c1", "out").compact("Summary.", auto=True, overflow=True).add_user_message("Go.")
    part["state"]["time"]["compacted"] = writer.milliseconds
    writer.update_part(part).add_answer("Done.").add_user_message("Next.").save()

    entries, _ = read_session_entries(tmp_path, writer.session)

    assert [(entry.number, entry.text) for entry in entries if entry.number] == [(1, "Go."), (2, "Next.")]
    assert [entry.text for entry in entries if entry.call] == ["out"]


def test_fork_marks_its_copies_and_counts_no_usage_for_them(tmp_path):
    writer = add_turn(OpenCodeWriter(tmp_path).advance_clock(-100))
    writer.advance_clock(200).add_user_message("Own.").add_answer("Yes.").save()
    events = list(TranscriptReader(get_source(writer)).read_events())
    assert [event.copied for event in events if type(event) is Entry] == [True] * 5 + [False] * 2
    assert sum(type(event) is RequestUsage for event in events) == 1


def test_sender_needs_evidence(tmp_path):
    headless_rules = [{"permission": "question", "action": "deny", "pattern": "*"}]
    writer = OpenCodeWriter(tmp_path, permission=headless_rules).add_prompt("text", text="From a script.")
    writer.add_prompt("text", text="Unknown.").add_user_message("Typed.").save()
    entries, _ = read_session_entries(tmp_path, writer.session)
    assert [entry.sender for entry in entries] == ["program", None, "operator"]


def test_nested_sub_agents_belong_to_the_root_session(tmp_path):
    root = OpenCodeWriter(tmp_path).add_user_message("Split.").save()
    child = OpenCodeWriter(tmp_path, parentID=root.session).advance_clock(9).add_user_message("Half.").save()
    grandchild = OpenCodeWriter(tmp_path, parentID=child.session).add_user_message("Quarter.").save()
    entries, _ = read_session_entries(tmp_path, root.session)
    assert {entry.text: (entry.agent, entry.number) for entry in entries} == {
        "Split.": (None, 1),
        "Half.": (child.session, None),
        "Quarter.": (grandchild.session, None),
    }


@pytest.mark.parametrize("seed", range(6))
def test_any_split_gives_the_same_entries_also_where_the_log_starts_late(tmp_path, seed):
    generator = random.Random(seed)
    writer = OpenCodeWriter(tmp_path, has_log=seed % 2 == 0)
    steps = [add_turn, add_turn, OpenCodeWriter.interrupt, lambda writer: writer.compact("Summary.")]
    steps.append(lambda writer: writer.add_shell_escape("ls", "a.py"))
    stored_state, entries = None, []
    with closing(open_database(tmp_path)) as database:
        for index in range(10):
            if index == 4:
                writer.has_log = True
                writer.add_user_message("Resumed.")
            generator.choice(steps)(writer).save(database)
            is_at_end = False
            while not is_at_end:
                checkpoint = ReaderCheckpoint(get_source(writer), stored_state)
                entries += checkpoint.read_entries(generator.randrange(1, 9000))
                assert checkpoint.reader.rewind_count == 0
                stored_state, is_at_end = checkpoint.serialize_state(), checkpoint.reader.cursor.at_end
    assert entries == list(ReaderCheckpoint(get_source(writer)).read_entries())
    assert "Resumed." in [entry.text for _, entry in entries]


@pytest.mark.parametrize(
    "statement",
    ["DELETE FROM event", "DELETE FROM event WHERE seq < 9", "DROP TABLE event; DROP TABLE event_sequence"],
)
def test_session_is_read_whole_after_its_log_was_pruned(tmp_path, statement):
    writer = add_turn(add_turn(OpenCodeWriter(tmp_path))).save()
    reader = TranscriptReader(get_source(writer))
    list(reader.read_events())
    with closing(open_database(tmp_path)) as database:
        database.executescript(statement)

    entries = [(event.kind, event.text) for event in reader.read_events() if type(event) is Entry]

    assert (entries, reader.rewind_count) == (TURN_ENTRIES * 2, 1)


def test_json_tree_is_read_unless_the_database_has_the_session(tmp_path):
    writer = add_turn(OpenCodeWriter(tmp_path)).save()
    storage = (tmp_path / DATABASE_PATH).with_name("storage")
    files = {f"session/p1/{writer.session}": json.dumps({"id": writer.session, "time": {"created": 1}})}
    with closing(open_database(tmp_path)) as database:
        files |= database.execute("SELECT 'message/' || session_id || '/' || id, data FROM message")
        files |= database.execute("SELECT 'part/' || message_id || '/' || id, data FROM part")
    for name, content in files.items():
        (storage / name).parent.mkdir(parents=True, exist_ok=True)
        (storage / f"{name}.json").write_text(content)

    writer.add_user_message("Migrated.").save()
    assert read_kinds_and_texts(tmp_path, writer.session) == [*TURN_ENTRIES, ("user", "Migrated.")]
    (tmp_path / DATABASE_PATH).unlink()
    assert read_kinds_and_texts(tmp_path, writer.session) == TURN_ENTRIES
