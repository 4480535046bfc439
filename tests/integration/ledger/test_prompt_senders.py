"""A prompt is attributed to the operator only with evidence that a person typed it."""

from tests.support.ledger.ledgers import RULE_TEXT, HookedPiWriter, Ledger
from tests.support.ledger.prompt_senders import list_senders
from tests.support.transcripts.writers import OmpWriter, PiWriter, build_text_blocks


def test_only_the_operator_can_make_an_unverified_prompt_a_rule(oko, classifier_model):
    ledger = Ledger(oko)
    session = ledger.create_session("Never test.", RULE_TEXT, writer=PiWriter).session
    classifier_model.serve_model(oko)

    assert "skipped 2 messages of 1 session" in oko.get_output("tasks", "sweep", "--all")
    assert ledger.list_rule_texts() == []
    assert "only the operator" in ledger.run_expecting_refusal("kind", session, 1, "rule", "--by", session)
    assert "user (from unknown)" in oko.get_output("sessions", "messages", session)

    oko.get_output("tasks", "kind", session, 2, "rule")
    assert ledger.list_rule_texts("--open") == [RULE_TEXT]
    assert oko.get_json("tasks", "sweep", "--all")["unattributed"] == {session: 1}
    assert ledger.list_rule_texts() == [RULE_TEXT]


def test_a_stored_prompt_that_has_no_evidence_remains_reconciled(oko):
    ledger = Ledger(oko)
    transcript = ledger.create_rule(writer=HookedPiWriter)
    transcript.path.write_text(transcript.path.read_text().replace("oko-interactive", "other-extension"))

    oko.get_output("tasks", "sweep", "--session", transcript.session)

    assert ledger.list_rule_texts() == [RULE_TEXT]


def test_an_omp_paste_is_evidence_of_typing_but_a_parsed_mention_is_not(oko):
    transcript = OmpWriter(oko.home)
    for atom in ({"type": "file", "path": "a.py"}, {"type": "paste", "content": ["a.py"]}):
        transcript.add_message("user", content=build_text_blocks("Read a.py"), richText=["Read ", atom])

    assert list_senders(oko, transcript.save().session) == [None, "operator"]


def test_a_headless_prompt_cannot_be_cited_as_a_ruling(oko):
    session = (
        PiWriter(oko.home)
        .record("custom", customType="oko-headless")
        .add_user_message(RULE_TEXT)
        .save()
        .session
    )

    citation_args = ("--session", session, "--ordinal", 1, "--subject", "no-force", "--by", "operator")
    assert "nothing shows that the operator typed" in oko.run_expecting_error(
        "rulings", "record", *citation_args
    )
