"""Every model request counts once, whichever records and files contain its usage."""

import pytest

from oko.core.token_totals import TokenTotals
from tests.support.transcripts.readers import (
    save_and_read_activity,
)
from tests.support.transcripts.usage import add_usage_record
from tests.support.transcripts.writers import (
    ClaudeWriter,
    CodexWriter,
    PiWriter,
    build_text_blocks,
)


@pytest.mark.parametrize("iteration_type", ["advisor_message", "compaction"])
def test_claude_iterations_outside_the_total_count_once(tmp_path, iteration_type):
    own_usage = {"input_tokens": 7, "output_tokens": 3}
    iterations = [{"type": "message", **own_usage}, {"type": iteration_type, "input_tokens": 500}]
    message = {
        "id": "m1",
        "content": build_text_blocks("block"),
        "usage": {**own_usage, "iterations": iterations},
    }
    claude = ClaudeWriter(tmp_path).record("assistant", message=message).record("assistant", message=message)

    assert save_and_read_activity(claude).tokens == TokenTotals(507, 3)


def test_a_codex_compaction_counts_with_or_without_a_token_count(tmp_path):
    codex = add_usage_record(CodexWriter(tmp_path).add_user_message("go"), "r1").add_answer("done")
    add_usage_record(codex, "server-side", 900, 80).compact("")
    add_usage_record(codex, "local").add_token_usage().compact("summary")
    codex.add_user_message("resumed by an older version").add_answer("done")

    assert save_and_read_activity(codex).tokens == TokenTotals(930, 95)


@pytest.mark.parametrize("record_type", ["usage", "model_usage", "compaction", "branch_summary", "message"])
def test_pi_usage_outside_an_answer_counts(tmp_path, record_type):
    usage = {"input": 100, "output": 1, "cacheRead": 7}
    pi = PiWriter(tmp_path).add_user_message("go").add_answer("done")
    if record_type == "message":
        pi.add_message("toolResult", usage=usage)
    else:
        pi.record(record_type, model="small-model", usage=usage)
    activity = save_and_read_activity(pi)

    assert (activity.tokens, activity.model) == (TokenTotals(110, 6, 7), "model-1")
