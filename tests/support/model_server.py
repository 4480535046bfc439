"""A scripted model on loopback, which implements Anthropic's, OpenAI's and Google's APIs.

    with ModelServer() as model:
        gate = Gate()
        model.set_script("BUILD", Step(say="On it.", shell="make"), Step(say="Built.", gate=gate))
        ...                     # send an agent any text that contains the word BUILD
        gate.wait_until_reached()
        gate.open()
        model.wait_for("BUILD").user_texts

The keyword in the newest user text selects the script, and each later tool result advances the script by one
step. The response is "ack" if no keyword matches or the script is exhausted. The server runs in threads and
its wait methods block, so an async test calls them through `trio.to_thread`.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from attrs import frozen

from tests.support.gemini_protocol import GenerateContentApi
from tests.support.model_protocols import MessagesApi, ResponsesApi

TIMEOUT_SECONDS = 60
API_BY_ENDPOINT = {
    "messages": MessagesApi,
    "responses": ResponsesApi,
    "generateContent": GenerateContentApi,
    "streamGenerateContent": GenerateContentApi,
}


class Gate:
    """Blocks a step until the test calls `open`."""

    def __init__(self):
        self._reached_event, self._open_event = threading.Event(), threading.Event()

    def wait_until_reached(self, timeout_seconds=TIMEOUT_SECONDS):
        assert self._reached_event.wait(timeout_seconds), "no agent asked the model for this step"

    def open(self):
        self._open_event.set()

    def signal_and_wait(self):
        self._reached_event.set()
        self._open_event.wait()


@frozen(kw_only=True)
class Step:
    """One model response, with at most one tool call. A step without a call ends the turn."""

    think: str = ""
    say: str = ""
    shell: str = ""
    approval: bool = False  # `shell` requests escalated permissions, so that Codex shows a dialog
    write: str = ""  # the absolute path of a file to create with the CLI's editing tool
    ask: str = ""  # a question for the user, with the options Red and Blue
    delegate: str = ""  # the prompt of a sub-agent
    tool: tuple[str, dict] | None = None  # a tool name suffix and the tool's arguments
    status: int = 200  # any other status fails the request
    seconds: float = 0  # how long `say` takes to stream
    gate: Gate | None = None


@frozen
class Request:
    """A model request made in a turn. Side requests, such as title generation, are not recorded."""

    body: dict
    user_texts: list[str]


class ModelServer:
    def __init__(self):
        self.requests = []
        self.side_request_count = 0
        self._scripts_by_keyword = {}
        self._request_condition = threading.Condition()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.choose_step = self._choose_step
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        for steps in self._scripts_by_keyword.values():
            for step in steps:
                if step.gate:
                    step.gate.open()
        self._server.shutdown()
        self._server.server_close()

    def set_script(self, keyword, *steps):
        self._scripts_by_keyword[keyword] = steps

    def wait_for_request(self, substring, timeout_seconds=TIMEOUT_SECONDS):
        """Returns the first request with a user text that contains `substring`."""

        def find_request():
            return next(
                (
                    candidate
                    for candidate in self.requests
                    if any(substring in text for text in candidate.user_texts)
                ),
                None,
            )

        with self._request_condition:
            request = self._request_condition.wait_for(find_request, timeout_seconds)
        assert request, f"the model was never sent {substring[:80]!r}"
        return request

    def _choose_step(self, api):
        if api.is_side_request():
            with self._request_condition:
                self.side_request_count += 1
            return Step(say='{"title": "Scripted"}' if "json" in json.dumps(api.body).lower() else "Scripted")
        history = list(api.iter_history())
        with self._request_condition:
            self.requests.append(Request(api.body, [text for kind, text in history if kind == "user"]))
            self._request_condition.notify_all()
        result_count = 0
        for kind, text in reversed(history):
            result_count += kind == "result"
            if kind != "user":
                continue
            if keywords := [keyword for keyword in list(self._scripts_by_keyword) if keyword in text]:
                steps = self._scripts_by_keyword[max(keywords, key=len)]
                return steps[result_count] if result_count < len(steps) else Step(say="ack")
            prompt = text.rpartition("</current_datetime>")[2].strip()  # Copilot CLI dates each prompt
            if prompt and not prompt.startswith("<"):  # CLI-injected text is in tags
                break
        return Step(say="ack")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(ConnectionError):  # an interrupted agent disconnects
            self._send_response(json.loads(self.rfile.read(int(self.headers["content-length"]))))

    def do_GET(self):
        self._send_json(404, {})

    def log_message(self, *_):
        pass

    def _send_response(self, body):
        endpoint = self.path.partition("?")[0].rpartition("/")[2].rpartition(":")[2]
        if endpoint == "count_tokens":
            return self._send_json(200, {"input_tokens": 100})
        if endpoint == "countTokens":
            return self._send_json(200, {"totalTokens": 1})
        if endpoint not in API_BY_ENDPOINT:
            return self._send_json(404, {})
        api = API_BY_ENDPOINT[endpoint](body)
        step = self.server.choose_step(api)
        if step.gate:
            step.gate.signal_and_wait()
        if step.status != 200:
            error = {"type": "api_error", "message": f"scripted failure {step.status}"}
            return self._send_json(step.status, {"type": "error", "error": error})
        if not (body.get("stream") or endpoint == "streamGenerateContent"):
            return self._send_json(200, api.build_response(step))
        self._send_headers(200, "text/event-stream")
        for event in api.iter_events(step):
            self.wfile.write(api.encode_event(event).encode())
        return None

    def _send_json(self, status, value):
        self._send_headers(status, "application/json")
        self.wfile.write(json.dumps(value).encode())

    def _send_headers(self, status, content_type):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()
