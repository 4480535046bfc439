"""The rules of answers, with no CLI: validation, a request's text, and each channel's messages."""

import re

import pytest

from oko.core.answers import QuestionAnswer, build_answer, validate_answer
from oko.core.dialog_requests import describe_request
from oko.core.errors import Refusal, UsageError
from oko.core.screen_state import Decision, Dialog, DialogKind, Question
from oko.harness.channel import Answer
from oko.harness.codex.requests import parse_request
from oko.harness.extension import ExtensionProtocol
from oko.harness.extension.forms import encode_form, parse_form
from oko.harness.screens import DOWN_KEY, ESCAPE_KEY, RETURN_KEY, UP_KEY, read_startup_dialog

QUESTIONS_DIALOG = Dialog(
    DialogKind.QUESTION,
    "Colour? Name?",
    questions=(Question("Colour?", ("Red", "Blue"), accepts_text=False), Question("Name?")),
    accepts_answers=True,
)
NAME_ANSWER = QuestionAnswer(text="Al")


@pytest.mark.parametrize(
    ("decision", "text", "answers", "expected_error"),
    [
        (None, None, [], "an answer is allow or deny"),
        (None, "Why", [NAME_ANSWER], "an answer is allow or deny"),
        (Decision.DENY, None, [NAME_ANSWER], "no --option"),
        (Decision.DENY, " \n", [], "the text is empty"),
        (None, None, [QuestionAnswer()], "answer 1 takes either options or text"),
        (None, None, [NAME_ANSWER, QuestionAnswer((1,), "Al")], "answer 2 takes either options or text"),
        (None, None, [QuestionAnswer((1, 1))], "names an option twice"),
    ],
)
def test_a_malformed_answer_is_a_usage_error(decision, text, answers, expected_error):
    with pytest.raises(UsageError, match=expected_error):
        build_answer(decision, text, answers)


def test_an_answers_text_cannot_contain_a_key():
    (choice,) = build_answer(None, None, [QuestionAnswer(text="a\x1b[201~\r1")]).answers

    assert not {"\x1b", "\r"} & set(choice.text)


@pytest.mark.parametrize(
    ("answers", "expected_error"),
    [
        ([QuestionAnswer((1,))], "with 2 questions, and the number of answers is 1"),
        ([QuestionAnswer((3,)), NAME_ANSWER], "question 1 takes options 1 to 2, not --option 3"),
        ([QuestionAnswer((0,)), NAME_ANSWER], "question 1 takes options 1 to 2, not --option 0"),
        ([QuestionAnswer((1, 2)), NAME_ANSWER], "question 1 takes one option, not --option 1,2"),
        ([NAME_ANSWER, NAME_ANSWER], "question 1 takes an --option, not --text"),
        ([QuestionAnswer((1,)), QuestionAnswer((1,))], "question 2 takes only --text"),
    ],
)
def test_answers_that_do_not_match_the_questions_are_refused(answers, expected_error):
    with pytest.raises(Refusal, match=expected_error):
        validate_answer("a", QUESTIONS_DIALOG, build_answer(None, None, answers))


def report_question(**capabilities):
    protocol = ExtensionProtocol()
    question = {"question": "Colour?", "options": [{"label": "Red"}, {"label": "Blue"}], "multiSelect": True}
    request = {"id": "7", "kind": "question", "input": {"questions": [question]}, "decisions": ["deny"]}
    protocol.receive_message({"session": "s", "request": request | capabilities})
    return protocol


def test_an_older_extension_is_given_neither_a_reason_nor_answers():
    dialog = report_question().state.dialog

    assert not dialog.accepts_reason  # so the reason is sent as a message
    with pytest.raises(Refusal, match="whose options Oko cannot select"):
        validate_answer("a", dialog, build_answer(None, None, [QuestionAnswer((1,))]))


def test_answers_reach_only_the_request_that_they_name():
    protocol = report_question(acceptsAnswers=True)

    for request_id in ("6", "7"):
        protocol.execute_command(
            Answer(request_id, request_id, Decision.ALLOW, answers=(QuestionAnswer((2,)),))
        )

    assert protocol.results == {"6": "the dialog has closed"}
    assert [message["values"] for message in protocol.outgoing_messages] == [{"Colour?": ["Blue"]}]


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (
            {"file_path": "f", "old_string": "a\nb", "new_string": "a\nc", "replace_all": True},
            "Edit: f\nreplace_all: true\n--- f\n+++ f\n@@ line numbers unknown @@\n a\n-b\n+c",
        ),
        (
            {"input": "@@:open f\n@@:find\na\n@@:rep\nb\n@@:find\nc\n@@:rep"},
            "Edit\n--- f\n+++ f\n@@ line numbers unknown @@\n-a\n+b\n@@ line numbers unknown @@\n-c",
        ),
        ({"input": "@@:open f\n@@:find\na\n@@:repn\nb"}, "Edit\ninput: @@:open f\n@@:find\na\n@@:repn\nb"),
    ],
)
def test_an_edit_is_described_as_a_unified_diff_or_else_verbatim(arguments, expected_text):
    assert describe_request("Edit", arguments) == expected_text


def test_a_large_edit_is_described_in_full():
    old_text, new_text = ("\n".join(f"{prefix}{index}" for index in range(600)) for prefix in "ab")

    lines = describe_request("Edit", {"path": "f", "old_string": old_text, "new_string": new_text}).split(
        "\n"
    )

    assert (lines[3], lines[603], lines[-1]) == ("@@ line numbers unknown @@", "-a599", "+b599")


def test_a_codex_update_receives_a_file_header():
    change = {"path": "f", "kind": {"type": "update", "move_path": "g"}, "diff": "@@ -1 +1 @@\n-a\n+b\n"}
    message = {
        "id": 1,
        "method": "item/fileChange/requestApproval",
        "params": {"itemId": "i", "threadId": "t"},
    }

    dialog = parse_request(message, {"i": [change]}).dialog

    assert dialog.text == "Edit files\n--- f\n+++ g\n@@ -1 +1 @@\n-a\n+b"


def test_each_control_of_a_form_is_a_question_with_its_own_values():
    form = parse_form(
        """<form><p>Found <b>two</b> causes.<pre>a\n  b</pre><p>Store?</p>
        <input type="radio" name="store" value="lite" id="x"><label for="x">SQLite</label>
        <label><input type="radio" name="store" value="pg"> Postgres &amp; co</label>
        <input type="hidden" name="token"><label>Region <select name="region" multiple>
        <option value="eu">Europe<option>Asia</select></label>
        <textarea name="notes" placeholder="Notes"></textarea>
        <booldeck yes="Fix" no="Ignore"><card name="bug"><p>Slow query</p></card></booldeck></form>"""
    )
    answers = [QuestionAnswer((2,)), QuestionAnswer((1, 2)), NAME_ANSWER, QuestionAnswer((2,))]

    assert form.text.split("\n") == [
        *("Found two causes.", "a", "  b", "Store?", "1. SQLite", "2. Postgres & co"),
        *("Region (one or more)", "1. Europe", "2. Asia", "Notes", "Slow query", "1. Fix", "2. Ignore"),
    ]
    assert encode_form(form.fields, answers) == {
        "store": "pg",
        "region": ["eu", "Asia"],
        "notes": "Al",
        "bug": False,
    }


def test_a_form_with_unbalanced_tags_is_parsed():
    form = parse_form("</form>" + "<div>" * 5000 + '<input name="a">')

    assert [field.name for field in form.fields] == ["a"]


@pytest.mark.parametrize(
    ("lines", "expected_keys"),
    [
        ([" → Trust", "   Trust parent folder"], (RETURN_KEY,)),
        (["   Trust", " → Trust parent folder"], (UP_KEY, RETURN_KEY)),
        ([" → No", "   Trust"], (DOWN_KEY, RETURN_KEY)),
        ([" → Trust parent folder", "   No"], ()),
        (["   Trust", "", " → Dark theme"], ()),
    ],
)
def test_allow_selects_only_the_exact_trust_choice(lines, expected_keys):
    assert read_startup_dialog(lines, re.compile("Trust"), ESCAPE_KEY).allow == expected_keys
