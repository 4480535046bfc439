"""A dialog's whole request: edits compared with their files, and the transcript's open calls."""

import os
import re
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oko.core.dialog_requests import RequestSource, describe_request
from oko.core.diffs import format_file_diff
from oko.core.entries import Entry, Kind, ToolCall, TranscriptSource
from oko.core.screen_state import Dialog, DialogKind
from oko.core.transcripts.accumulator import ActivityAccumulator
from oko.core.transcripts.activity_builder import build_activity
from oko.harness.codex.requests import parse_request
from oko.harness.extension import ExtensionProtocol
from oko.io.agent_state.requests import MAX_COMPARED_FILE_BYTES, load_request

FILE_TEXT = "".join(f"line {number}\n" for number in range(1, 10_001))
CONTEXT_BEFORE, CONTEXT_AFTER = " line 497\n line 498\n line 499", " line 501\n line 502\n line 503"
EXPECTED_DIFF = f"--- f\n+++ f\n@@ -497,7 +497,7 @@\n{CONTEXT_BEFORE}\n-line 500\n+new\n{CONTEXT_AFTER}"


def build_extension_dialog(arguments):
    protocol = ExtensionProtocol()
    request = {"id": "1", "kind": "permission", "tool": "Edit", "input": arguments, "decisions": ["allow"]}
    protocol.receive_message({"session": "s", "request": request})
    return protocol.state.dialog


async def load_write_request(directory):
    dialog = build_extension_dialog({"path": "f", "content": "new"})
    return await load_request(RequestSource(dialog, str(directory)))


@pytest.mark.parametrize(
    "arguments",
    [
        {"file_path": "f", "content": FILE_TEXT.replace("line 500\n", "new\n")},
        {"file_path": "f", "old_string": "line 500\n", "new_string": "new\n"},
        {
            "path": "f",
            "edits": [{"oldText": "e 500\n", "newText": "X\n"}, {"oldText": "linX", "newText": "new"}],
        },
        {"input": "@@:open f\n@@:find\nline 500\n@@:rep\nnew"},
    ],
    ids=["write", "replacement", "replacements", "script"],
)
async def test_an_edit_is_a_diff_against_its_file_with_actual_line_numbers(tmp_path, arguments):
    (tmp_path / "f").write_text(FILE_TEXT)

    request = await load_request(RequestSource(build_extension_dialog(arguments), str(tmp_path)))

    assert request.partition("\n")[2] == EXPECTED_DIFF


def test_a_file_that_codex_adds_is_compared_with_the_one_that_it_overwrites():
    change = {"path": "f", "kind": {"type": "add"}, "diff": "new\n"}
    params = {"itemId": "i", "threadId": "t"}
    message = {"id": 1, "method": "item/fileChange/requestApproval", "params": params}
    read_file, expected_diff = {"f": "old\n"}.get, "--- f\n+++ f\n@@ -1 +1 @@\n-old\n+new"

    assert parse_request(message, {"i": [change]}).dialog.describe_edits(read_file).endswith(expected_diff)
    patch = "*** Begin Patch\n*** Add File: f\n+new\n*** End Patch"
    assert f"\n{expected_diff}\n*** End Patch" in describe_request("apply_patch", patch, read_file)


@pytest.mark.parametrize(
    ("file_text", "arguments", "expected_ending"),
    [
        (None, {"content": "a"}, "--- /dev/null\n+++ f\n@@ -0,0 +1 @@\n+a"),
        ("a\n", {"content": "a\n"}, "@@ no line changes @@"),
        ("a\n", {"content": "a"}, "-a\n+a\n\\ No newline at end of file"),
        ("a\nb\na\n", {"old_string": "a", "new_string": "c", "replace_all": True}, "-a\n+c\n b\n-a\n+c"),
        ("a\nb\na\n", {"old_string": "a", "new_string": "c"}, "@@ line numbers unknown @@\n-a\n+c"),
        ("b\n", {"old_string": "a", "new_string": "c"}, "@@ line numbers unknown @@\n-a\n+c"),
        ("a\r\nb\r\n", {"old_string": "a\nb", "new_string": "a\nc"}, "+1,2 @@\n a\r\n-b\r\n+c\r"),
    ],
)
def test_a_diff_includes_only_lines_confirmed_by_the_file(file_text, arguments, expected_ending):
    assert describe_request("Edit", {"path": "f", **arguments}, lambda _: file_text).endswith(expected_ending)


@given(*[st.lists(st.sampled_from("aab"), min_size=1, max_size=20)] * 2)
def test_the_hunks_apply_at_their_line_numbers(old_lines, new_lines):
    patched_lines, old_index = [], 0
    for line in format_file_diff("f", "\n".join(old_lines), "\n".join(new_lines))[2:]:
        if header := re.fullmatch(r"@@ -(\d+)\S* \+(\d+)\S* @@", line):
            patched_lines += old_lines[old_index : (old_index := int(header[1]) - 1)]
            assert len(patched_lines) == int(header[2]) - 1
        if line[0] in " -":
            assert old_lines[old_index] == line[1:]
            old_index += 1
        if line[0] in " +":
            patched_lines.append(line[1:])

    assert patched_lines + old_lines[old_index:] == new_lines


@pytest.mark.parametrize(
    ("create_file", "expected_reason"),
    [
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_bytes(b"\xff"), "its path or content is not UTF-8 text"),
        (lambda path: path.write_bytes(b"a" * (MAX_COMPARED_FILE_BYTES + 1)), "larger than 4 MiB"),
    ],
)
async def test_a_write_reports_why_its_file_is_not_compared(tmp_path, create_file, expected_reason):
    create_file(tmp_path / "f")

    request = await load_write_request(tmp_path)

    assert request == f"Edit: f\n--- f\t({expected_reason})\n+++ f\n@@ replaces any content @@\n+new"


async def test_a_blocked_read_times_out(tmp_path, monkeypatch):
    release_event = threading.Event()
    monkeypatch.setenv("OKO_TIMEOUTS", "edited_file=0.01")
    monkeypatch.setattr("oko.io.agent_state.requests._read_text_file", lambda *_: release_event.wait() and "")
    try:
        assert "--- f\t(not read)" in await load_write_request(tmp_path)
    finally:
        release_event.set()


def test_only_the_open_calls_missing_from_the_screen_are_added():
    dialog = Dialog(DialogKind.PERMISSION, "make\nbuild; rm\n-rf out\nProceed?")
    calls = [ToolCall("c", "Bash", {"command": f"{start}make build; rm -rf out"}) for start in ("", "cd /; ")]

    request = RequestSource(dialog, None, tuple(calls)).format_request(None)

    assert request == f"{dialog.text}\n\nAn open call in its transcript:\nBash: cd /; make build; rm -rf out"


def test_a_sub_agents_open_call_replaces_the_call_that_waits_for_it():
    main_file, sub_agent_file = ActivityAccumulator(), ActivityAccumulator()
    subagent_call, command = (
        ToolCall("1", "Agent", {"prompt": "Go"}),
        ToolCall("2", "Bash", {"command": "ls"}),
    )
    main_file.apply_events([Entry(None, Kind.ASSISTANT, "", (subagent_call,))])

    def list_open_calls():
        source = TranscriptSource("path", "claude", "s")
        return build_activity(main_file, source, [sub_agent_file], None, None).list_open_calls(0)

    sub_agent_file.apply_events([Entry(None, Kind.ASSISTANT, "", (command,), agent="a")])
    assert list_open_calls() == (command,)
    sub_agent_file.apply_events([Entry(None, Kind.TOOL_RESULT, "", call="2", agent="a")])
    assert list_open_calls() == (subagent_call,)
