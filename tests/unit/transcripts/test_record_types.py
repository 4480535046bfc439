"""Record types of the current CLI versions that contain no operator message."""

import pytest

from tests.support.transcripts.readers import read_kinds_and_texts, save_and_read_activity
from tests.support.transcripts.writers import ClaudeWriter, CodexWriter, OmpWriter, PiWriter

METADATA_TYPES = [
    *((ClaudeWriter, name) for name in ("continued-in", "launched", "fork-context-ref", "session-owner")),
    *((CodexWriter, name) for name in ("dynamic_tools_updated", "retained_context", "security_risk_score")),
    *((OmpWriter, name) for name in ("credential_pin", "model_preset", "sampling_change", "model_usage")),
    *((PiWriter, name) for name in ("context_edit", "usage")),
]


@pytest.mark.parametrize(("writer_class", "record_type"), METADATA_TYPES)
def test_a_metadata_record_is_not_reported_as_unread(tmp_path, writer_class, record_type):
    writer = writer_class(tmp_path).add_user_message("go").record(record_type).save()

    assert read_kinds_and_texts(tmp_path, writer.session) == [("user", "go")]


def test_a_codex_message_between_agents_is_meta(tmp_path):
    codex = CodexWriter(tmp_path).record("response_item", type="configuration_update")
    codex.record("inter_agent_communication", author="/root/tests", content="All pass.").save()

    assert read_kinds_and_texts(tmp_path, codex.session) == [("meta", "All pass.")]


def test_a_pi_system_message_is_not_an_operator_message(tmp_path):
    pi = PiWriter(tmp_path).add_message("system", content="", sections={"cwd": "<cwd>/srv/app</cwd>"})
    activity = save_and_read_activity(pi.add_message("system", content="Be brief.").add_user_message("go"))

    assert read_kinds_and_texts(tmp_path, pi.session) == [("meta", "Be brief."), ("user", "go")]
    assert (activity.title, [message.number for message in activity.received]) == ("go", [1])
