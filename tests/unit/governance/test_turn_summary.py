"""The steps of a turn that settlement shows to the model."""

from oko.core.entries import Entry, Kind, ToolCall
from oko.core.governance.settlement import TurnSummary


def add_calls(turn, count, tool, **arguments):
    for _ in range(count):
        turn.add_entry(Entry(None, Kind.ASSISTANT, "", calls=(ToolCall("c", tool, arguments),)))


def test_edits_and_commits_in_the_middle_of_a_long_turn_are_preserved_in_order():
    turn = TurnSummary()
    add_calls(turn, 20, "Read", file_path="a.py")
    add_calls(turn, 1, "Edit", file_path="parser.py")
    turn.add_entry(Entry(None, Kind.TOOL_RESULT, "[main abc1234] Fix", commits=("abc1234",)))
    add_calls(turn, 3, "Read", file_path="a.py")
    add_calls(turn, 1, "Bash", command="git commit -q -m Test")
    add_calls(turn, 27, "Read", file_path="a.py")

    texts = [step["text"] for step in turn.build_evidence("Fix.")["turn"][15:-25]]

    expected_texts = ["5 steps", "parser.py", "abc1234", "3 steps", "git commit", "2 steps"]
    assert all(expected in text for expected, text in zip(expected_texts, texts, strict=True))


def test_many_edits_remain_bounded_and_displace_no_commit():
    turn = TurnSummary()
    add_calls(turn, 20, "Read", file_path="a.py")
    add_calls(turn, 1, "Bash", command="git commit -q -m Test")
    add_calls(turn, 1000, "Write", file_path="a.py", content="x" * 9000)

    evidence = str(turn.build_evidence("Fix."))

    assert "git commit" in evidence
    assert len(evidence) < 50_000
