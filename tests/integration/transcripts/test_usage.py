"""Every model request counts once, whichever records and files contain its usage."""

import pytest

from tests.support.transcripts.readers import (
    get_recent_timestamp,
    list_agents_by_session,
)
from tests.support.transcripts.usage import add_usage_record
from tests.support.transcripts.writers import (
    ClaudeWriter,
    CodexWriter,
    OmpWriter,
    build_text_blocks,
)


def get_output_tokens(oko, session):
    return list_agents_by_session(oko)[session]["tokens"]["output"]


def create_codex_writer(parent, **header):
    writer = CodexWriter(parent.home, header.get("id"), now=parent.now + 60)
    writer.drain_buffer()
    writer.add_header(**header)
    return writer


@pytest.mark.parametrize("own_responses", [0, 2])
def test_a_forked_claude_sub_agent_adds_only_its_own_responses(oko, own_responses):
    claude = ClaudeWriter(oko.home, now=get_recent_timestamp()).add_user_message("go")
    for index in range(40):
        claude.add_assistant_record(build_text_blocks("step")[0], "end_turn", f"parent{index}")
    claude.save().path = claude.path.with_suffix("") / "subagents/agent-aside.jsonl"
    for response_id in [*(f"parent{index}" for index in range(10, 40)), *"ab"[:own_responses]]:
        claude.add_assistant_record(build_text_blocks("step")[0], "end_turn", response_id, isSidechain=True)

    assert get_output_tokens(oko, claude.save().session) == 5 * (40 + own_responses)


def test_a_codex_rewind_preserves_the_tokens_and_title_of_the_earlier_file(oko):
    first_writer = (
        CodexWriter(oko.home, now=get_recent_timestamp())
        .add_user_message("first task")
        .add_answer("done")
        .save()
    )
    second_writer = create_codex_writer(
        first_writer, id=first_writer.session, history_base={"thread_id": first_writer.session}
    )
    second_writer.path = first_writer.path.with_stem(
        f"{first_writer.path.stem}_{CodexWriter(oko.home).session}"
    )
    second_writer.add_user_message("second task").add_token_usage()  # repeats the inherited total
    second_writer.add_answer("done").save()

    (agent,) = list_agents_by_session(oko).values()

    assert (agent["title"], agent["tokens"]["output"]) == ("first task", 10)


def test_a_codex_approval_review_counts_once(oko):
    codex = CodexWriter(oko.home, now=get_recent_timestamp()).add_user_message("go")
    for response_id in ("classifier", "reviewer"):
        usage = {"input_tokens": 10, "output_tokens": 5}
        codex.add_event(
            "raw_response_completed", response_id=response_id, guardian={"model": "m"}, token_usage=usage
        )
    reviewer_writer = create_codex_writer(codex.save(), parent_thread_id=codex.session)
    add_usage_record(reviewer_writer, "reviewer").add_token_usage().save()

    assert get_output_tokens(oko, codex.session) == 10


def test_an_omp_sub_agent_that_copies_the_conversation_adds_only_its_own_tokens(oko):
    omp = OmpWriter(oko.home, now=get_recent_timestamp()).save()
    history = omp.add_user_message("go").add_answer("done").drain_buffer()
    omp.add_raw_bytes(history).save()
    child = OmpWriter(oko.home, now=omp.now + 60)
    child.path = omp.path.with_suffix("") / "Tan.jsonl"
    child.drain_buffer()
    child.add_header(parentSession=omp.session, forkTrigger="tan")
    child.add_raw_bytes(history).add_answer("aside").save()

    assert get_output_tokens(oko, omp.session) == 10
