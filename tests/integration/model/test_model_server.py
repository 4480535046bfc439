"""`oko model`, against a scripted server."""

import hashlib
import hmac
import threading
import time

import pytest

from tests.support.fake_chat_completions import Failure, FakeChatCompletions
from tests.support.governance.fleet import sleep_if_near_midnight
from tests.support.oko import read_directory_contents

API_KEY = "sk-very-secret-0123456789"


@pytest.fixture
def judge():
    with FakeChatCompletions() as judge:
        yield judge


def test_a_model_is_set_shown_probed_and_cleared(oko, judge):
    sleep_if_near_midnight()
    assert "oko model set" in oko.run_expecting_error("model", "probe")

    output = oko.get_output("model", "set", "--url", f"{judge.url}/", "--model", "small")

    assert "only from sessions that have a role, within the daily cap" in output
    assert judge.received_data == []
    assert oko.get_json("model", "probe")["word"] == "ready"
    response_format = judge.received_data[0].body["response_format"]["json_schema"]
    assert (response_format["strict"], response_format["schema"]["required"]) == (True, ["word"])
    status = oko.get_json("model", "show")
    assert (status["model"]["url"], status["today"]) == (judge.url, {"calls": 1, "unasked": 0})
    assert oko.get_json("model", "clear")["model"] is None


def test_a_key_reaches_a_service_started_without_it_and_is_never_stored(oko, judge):
    oko.get_output("up")
    judge.serve_model(oko, "--key-env", "MY_KEY")
    assert "needs a key in MY_KEY" in oko.run_expecting_error("model", "probe")

    oko.get_output("model", "probe", env={"MY_KEY": API_KEY})
    judge.answer = lambda _: Failure(401, {"message": f"{API_KEY} has expired"})
    refusal = oko.run_expecting_error("model", "probe")

    assert [request.headers["authorization"] for request in judge.received_data] == [f"Bearer {API_KEY}"] * 2
    assert "HTTP 401: [the key] has expired" in refusal
    assert not [
        path for path, content in read_directory_contents(oko.home).items() if API_KEY.encode() in content
    ]


@pytest.mark.parametrize("is_explicit", [True, False])
def test_brama_requests_have_signed_headers(oko, judge, is_explicit):
    oko.env |= {
        "BRAMA_URL": judge.url.removesuffix("/v1"),
        "BRAMA_TOKEN": API_KEY,
        "OKO_MODEL_AGENT_ID": "oko-1",
        "OKO_MODEL_AGENT_AUTH_SECRET": "hush",
    }
    if is_explicit:
        oko.get_output("model", "set", "--brama")

    response = oko.get_json("model", "probe")

    (request,) = judge.received_data
    timestamp = request.headers["x-agent-timestamp"]
    signed_text = f"oko-1:{timestamp}:{hashlib.sha256(request.content).hexdigest()}"
    assert (
        request.headers["x-agent-signature"] == hmac.new(b"hush", signed_text.encode(), "sha256").hexdigest()
    )
    assert abs(int(timestamp) - time.time()) < 300
    assert (request.headers["x-agent-id"], request.body["model"]) == ("oko-1", "best")
    assert (response["model"]["dailyUnasked"] > 0) == is_explicit


@pytest.mark.parametrize(
    ("answer", "cause", "calls"),
    [
        (Failure(503), "HTTP 503: scripted failure", 3),
        (Failure(503, {"message": "no credit", "retryable": False}), "no credit", 1),
        (Failure(409, {"message": "busy", "retryable": True}), "busy", 3),
        (Failure(404), "HTTP 404", 1),
        (Failure(200), "not a chat completion", 1),
        ("Sure!", "outside the schema", 1),
        ({"word": 7}, "outside the schema: Expected `str`", 1),
        ({"word": "ready", "more": 1}, "unknown field `more`", 1),
        pytest.param("x" * (5 << 20), "more than the limit", 1, id="huge"),
    ],
)
def test_a_failure_is_reported_and_retried_only_if_retryable(oko, judge, answer, cause, calls):
    judge.serve_model(oko)
    judge.answer = lambda _: answer

    assert cause in oko.run_expecting_error("model", "probe")
    assert len(judge.received_data) == calls


def test_a_transient_failure_a_rejected_temperature_and_a_code_fence_are_tolerated(oko, judge):
    judge.serve_model(oko)
    responses = [
        Failure(429),
        Failure(400, {"message": "temperature is fixed"}),
        '```json\n{"word": "hi"}\n```',
    ]
    judge.answer = lambda _: responses.pop(0)

    assert oko.get_json("model", "probe")["word"] == "hi"
    assert ["temperature" in request.body for request in judge.received_data] == [True, True, False]


def test_a_rejected_schema_is_omitted_on_retry_and_the_response_is_still_validated(oko, judge):
    judge.serve_model(oko)
    responses = [Failure(400, {"message": "This response_format type is unavailable now"}), {"word": 7}]
    judge.answer = lambda _: responses.pop(0)

    assert "outside the schema" in oko.run_expecting_error("model", "probe")
    assert ["response_format" in request.body for request in judge.received_data] == [True, False]


@pytest.mark.parametrize(
    ("path", "expected_path"),
    [("", "/v1"), ("/v1/chat/completions", "/v1"), ("/v1beta/openai/", "/v1beta/openai")],
)
def test_a_server_url_is_normalized_to_its_base_url(oko, path, expected_path):
    settings = oko.get_json("model", "set", "--url", f"http://127.0.0.1:1{path}", "--model", "m")

    assert settings["model"]["url"] == f"http://127.0.0.1:1{expected_path}"


def test_a_key_echoed_with_any_status_is_redacted(oko, judge):
    oko.env["MY_KEY"] = API_KEY
    judge.serve_model(oko, "--key-env", "MY_KEY")
    judge.answer = lambda _: Failure(200, {"message": f"{API_KEY} has expired"})

    assert "[the key] has expired" in oko.run_expecting_error("model", "probe")


def test_the_daily_cap_applies_across_processes_until_raised(oko, judge):
    sleep_if_near_midnight()
    judge.serve_model(oko, "--daily-calls", "1")
    oko.get_output("model", "probe")

    assert "daily cap of 1 calls" in oko.run_expecting_error("model", "probe")
    assert len(judge.received_data) == 1
    oko.get_output("model", "set", "--daily-calls", "2")
    oko.get_output("model", "probe")


def test_changing_the_model_preserves_the_limits_and_clears_the_key(oko, judge):
    judge.serve_model(oko, "--daily-unasked", "0", "--key-env", "MY_KEY")

    model = oko.get_json("model", "set", "--url", judge.url, "--model", "larger")["model"]

    assert (model["model"], model["dailyUnasked"], model["keyEnv"]) == ("larger", 0, None)


def test_concurrent_calls_do_not_exceed_the_cap(oko, judge):
    oko.get_output("up")
    judge.serve_model(oko, "--concurrent-calls", "2")
    barrier, running_requests, concurrency_samples = threading.Barrier(2), [], []

    def build_answer(data):
        running_requests.append(data)
        barrier.wait(30)
        time.sleep(0.1)  # time for a third call to arrive if the cap is not enforced
        concurrency_samples.append(len(running_requests))
        running_requests.pop()
        return data

    judge.answer = build_answer
    probe_processes = [oko.spawn("model", "probe") for _ in range(6)]

    assert [probe.communicate()[1] for probe in probe_processes] == [""] * 6
    assert max(concurrency_samples) == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((), "takes one of"),
        (("--url", "http://127.0.0.1:1/v1", "--harness", "claude"), "takes one of"),
        (("--url", "http://127.0.0.1:1/v1"), "requires --model"),
        (("--url", "127.0.0.1:1", "--model", "m"), "base address"),
        (("--url", "http://127.0.0.1:1/v1", "--model", "m", "--key-env", "gsk_aB3dE5fG7hI9"), "not the key"),
        (("--url", f"http://me:{API_KEY}@127.0.0.1:1/v1", "--model", "m"), "no password"),
        (("--url", "http://127.0.0.1:1/v1", "--model", "m", "--key-env", API_KEY), "not the key"),
        (("--url", "http://model.invalid/v1", "--model", "m", "--key-env", "K"), "unencrypted"),
        (("--url", "http://127.0.0.1:1/v1", "--model", "m", "--deadline", "0"), "--deadline takes"),
        (("--harness", "pi"), "claude or codex"),
    ],
)
def test_invalid_model_settings_are_a_usage_error_that_prints_no_key(oko, words, cause):
    refusal = oko.run_expecting_error("model", "set", *words, code=2)

    assert cause in refusal
    assert API_KEY not in refusal
    assert not (oko.state / "model.json").exists()


def test_a_corrupt_model_settings_file_is_reported(oko):
    assert f"{oko.write('model.json', '{')} cannot be read" in oko.run_expecting_error("model", "show")
