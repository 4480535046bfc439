"""Response variants of particular OpenAI-compatible servers."""

import time
from email.utils import formatdate

import pytest

from tests.support.fake_chat_completions import Failure, FakeChatCompletions
from tests.support.ollama import MockOllama

ANSWER = '{"word": "ready"}'
RULING_TEXT = "Never SSH into production."
LONG_TEXT = "Log in to production by SSH. " + "Go on to the next one. " * 1500


@pytest.fixture
def judge(oko):
    with FakeChatCompletions() as judge:
        judge.serve_model(oko)
        yield judge


@pytest.mark.parametrize(
    "content",
    [
        f'<think>\nPerhaps {{"word": "draft"}}.\n</think>\n\n{ANSWER}',
        f"The template sent the opening tag.</think>\n```json\n{ANSWER}\n```",
        [
            {"type": "thinking", "thinking": [{"type": "text", "text": "Copy it."}]},
            {"type": "text", "text": ANSWER[:5]},
            {"type": "text", "text": ANSWER[5:]},
        ],
    ],
    ids=["think", "closing tag only", "list"],
)
def test_reasoning_is_stripped_from_the_answer(oko, judge, content):
    judge.answer = lambda _: content

    assert oko.get_json("model", "probe")["word"] == "ready"


def test_a_closing_tag_inside_the_answer_is_preserved(oko, judge):
    judge.answer = lambda _: {"word": "</think>{}"}

    assert oko.get_json("model", "probe")["word"] == "</think>{}"


def test_an_answer_in_unfinished_reasoning_is_not_accepted(oko, judge):
    judge.answer = lambda _: f"<think>{ANSWER}"

    assert "outside the schema" in oko.run_expecting_error("model", "probe")


@pytest.mark.parametrize(
    "failure",
    [
        Failure(529),
        Failure(422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "response_format"]}]}),
    ],
    ids=["529", "422"],
)
def test_an_overload_or_a_rejected_parameter_is_retried(oko, judge, failure):
    responses = [failure, ANSWER]
    judge.answer = lambda _: responses.pop(0)

    assert oko.get_json("model", "probe")["word"] == "ready"
    assert ("response_format" in judge.received_data[1].body) == (failure.status == 529)


def test_retry_after_ms_sets_the_delay(oko, judge):
    responses = [Failure(429, headers={"retry-after-ms": "900", "retry-after": "3600"}), ANSWER]
    judge.answer = lambda _: responses.pop(0)

    assert oko.get_json("model", "probe")["seconds"] >= 0.9


@pytest.mark.parametrize("kind", ["milliseconds", "fraction", "date"])
def test_a_delay_exceeding_the_deadline_prevents_the_retry(oko, judge, kind):
    headers = {
        "milliseconds": {"retry-after-ms": "3600000"},
        "fraction": {"retry-after": "3600.5"},
        "date": {"retry-after": formatdate(time.time() + 3600, usegmt=True)},
    }
    judge.answer = lambda _: Failure(429, headers=headers[kind])

    assert "HTTP 429" in oko.run_expecting_error("model", "probe")
    assert len(judge.received_data) == 1


@pytest.fixture
def ollama(oko):
    """Checks the messages to executor `a`, and finds a conflict only if the ruling is in its context."""

    def compare_with_ruling(prompt):
        return {
            "reason": "Compared.",
            "conflicts": RULING_TEXT in prompt,
            "ruling": "R1" if RULING_TEXT in prompt else None,
        }

    with MockOllama(compare_with_ruling) as server:
        oko.start_team("a")
        oko.get_output("model", "set", "--url", server.url, "--model", "small")
        oko.call("rulings.record", text=RULING_TEXT, subjects=["no-ssh"], by="operator")
        yield server


def get_send_refusal(oko, text):
    return oko.run_expecting_error("sessions", "send", "a", "--defect", "new", "--submit", "--text", text)


def test_ollama_loads_a_context_that_fits_the_ruling_and_reuses_it(oko, ollama):
    assert RULING_TEXT in get_send_refusal(oko, LONG_TEXT)
    assert RULING_TEXT in get_send_refusal(oko, f"Again. {LONG_TEXT}")
    assert ollama.loaded_lengths == [4096, 16384]


@pytest.mark.parametrize(
    "text", [LONG_TEXT, LONG_TEXT[:30] + "Internationalization " * 1000], ids=["many", "long"]
)
def test_a_server_that_ignores_truncate_is_sent_a_longer_context(oko, ollama, text):
    ollama.honors_truncate = False

    assert RULING_TEXT in get_send_refusal(oko, text)
    assert ollama.loaded_lengths == [4096, 16384]


@pytest.mark.parametrize("honors_truncate", [True, False])
def test_a_prompt_exceeding_the_maximum_context_of_the_model_refuses_the_send(oko, ollama, honors_truncate):
    ollama.honors_truncate = honors_truncate
    ollama.max_context_length = 4096

    assert "choose a model with a longer context" in get_send_refusal(oko, LONG_TEXT)


def test_truncation_behind_a_gateway_refuses_the_send(oko, ollama):
    ollama.has_native_api = False

    assert "read only 4,096 tokens" in get_send_refusal(oko, LONG_TEXT)
