"""A tool call's summary, arguments and diffs, in each CLI's formats."""

import json
import random

import pytest

from oko.core.entries import ToolCall
from oko.core.transcripts.call_descriptions import describe_call
from oko.harness import get_harness, load_harnesses

PATCH = '*** Begin Patch\n*** Update File: f\n@@\n-"a"\n+é🤖\n*** End Patch'
REPLACEMENT = {"old_string": '"a"', "new_string": "é🤖"}


def describe_harness_call(harness, tool, arguments):
    return describe_call(get_harness(harness).transcripts.normalize_call(ToolCall("c", tool, arguments)))


@pytest.mark.parametrize(
    ("harness", "tool", "arguments"),
    [
        ("claude", "Edit", {"file_path": "f", **REPLACEMENT}),
        ("claude", "MultiEdit", {"file_path": "f", "edits": [REPLACEMENT]}),
        ("gemini", "replace", {"file_path": "f", "instruction": "Fix it", **REPLACEMENT}),
        ("pi", "edit", {"path": "f", "edits": [{"oldText": '"a"', "newText": "é🤖"}]}),
        ("opencode", "edit", {"filePath": "f", "oldString": '"a"', "newString": "é🤖"}),
        ("opencode", "apply_patch", {"patchText": PATCH}),
        ("copilot", "edit", {"path": "f", "old_str": '"a"', "new_str": "é🤖"}),
        (
            "copilot",
            "str_replace_editor",
            {"command": "str_replace", "path": "f", "old_str": '"a"', "new_str": "é🤖"},
        ),
        ("codex", "apply_patch", PATCH),
        ("codex", "shell", {"command": ["apply_patch", PATCH]}),
        ("codex", "exec_command", {"cmd": f"apply_patch <<'EOF'\n{PATCH}\nEOF\n"}),
        ("codex", "exec", f"text(await tools.apply_patch({json.dumps(PATCH)}));"),
        ("codex", "exec", f"const patch = `{PATCH}`; await tools.apply_patch(patch);"),
        ("codex", "exec", f"tools.exec_command({json.dumps({'cmd': f'apply_patch <<E\n{PATCH}\nE'})})"),
        ("omp", "edit", {"input": '@@:open f\n@@:find\n"a"\n@@:rep\né🤖'}),
        ("omp", "edit", {"path": "f", "edits": [{"op": "update", "diff": '@@\n-"a"\n+é🤖'}]}),
    ],
)
def test_an_edit_is_a_diff(harness, tool, arguments):
    description = describe_harness_call(harness, tool, arguments)

    assert [(diff.path, diff.action, diff.hunks) for diff in description.diffs] == [
        ("f", "update", '@@\n-"a"\n+é🤖')
    ]
    assert description.summary == "f"
    assert "é" not in description.arguments + description.options


@pytest.mark.parametrize(
    ("harness", "tool", "arguments", "expected_diff"),
    [
        ("claude", "Write", {"file_path": "f", "content": "@@ a\n"}, ("write", "@@\n+@@ a")),
        ("claude", "NotebookEdit", {"notebook_path": "f", "new_source": "a"}, ("write", "@@\n+a")),
        ("codex", "apply_patch", "*** Begin Patch\n*** Delete File: f\n*** End Patch", ("delete", "")),
        ("omp", "edit", {"path": "f", "edits": [{"op": "create", "diff": "a"}]}, ("add", "+a")),
        ("omp", "edit", {"input": "[f#1A2B]\nPUT 3.=3:\n+a"}, ("update", "PUT 3.=3:\n+a")),
        ("omp", "edit", {"input": "@@:open f\n@@:find\na\n@@:after\nb"}, ("update", "@@\n a\n@@ after\n+b")),
    ],
)
def test_another_change_of_a_file_is_a_diff(harness, tool, arguments, expected_diff):
    (diff,) = describe_harness_call(harness, tool, arguments).diffs

    assert (diff.path, diff.action, diff.hunks) == ("f", *expected_diff)


def test_other_arguments_are_unescaped_text():
    description = describe_harness_call("claude", "Tool", {"query": "q", "items": [{"a": '"x"\ny', "b": 1}]})

    assert description.summary == "q"
    assert description.arguments == 'query: q\nitems:\n  - a:\n      "x"\n      y\n    b: 1'


def test_a_command_keeps_what_surrounds_its_patch():
    description = describe_harness_call(
        "codex", "exec_command", {"cmd": f"apply_patch <<E\n{PATCH}\nE\nrm -r b", "workdir": "/w"}
    )

    assert description.arguments == "apply_patch <<E\n[the patch]\nE\nrm -r b"
    assert description.options == "workdir: /w"


def test_any_arguments_have_a_description_and_stay_unchanged():
    generator = random.Random(1)
    keys = ["path", "command", "cmd", "input", "edits", "content", "old_str", "new_str", "script", "tasks"]
    scalars = [None, 0, True, "", "a", PATCH, PATCH[:30], "@@:open f\n@@:x", f'"{PATCH}\\', "insert"]

    def generate_value(depth):
        if not depth or generator.random() < 0.3:
            return generator.choice(scalars)
        values = [generate_value(depth - 1) for _ in range(generator.randrange(4))]
        return values if generator.random() < 0.3 else {generator.choice(keys): value for value in values}

    for _ in range(3000):
        arguments, harness = generate_value(3), generator.choice(sorted(load_harnesses()))
        tool, original_json = generator.choice(["exec", "str_replace_editor", "edit"]), json.dumps(arguments)

        assert "\n" not in describe_harness_call(harness, tool, arguments).summary
        assert get_harness(harness).transcripts.list_sub_agent_tasks(ToolCall("c", tool, arguments))
        assert json.dumps(arguments) == original_json
