"""A scripted chat-completions server on loopback, which validates requests as strictly as Brama.

    with Judge() as judge:
        judge.answer = lambda data: {"word": data["word"]}
        oko.output("model", "set", "--url", judge.url, "--model", "scripted")

`answer` receives the quoted data. It returns an object, a string or list to send unchanged, or a `Failure`.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from attrs import Factory, frozen

ACCEPTED_KEYS = {
    "model",
    "messages",
    "max_tokens",
    "temperature",
    "tools",
    "tool_choice",
    "stream",
    "response_format",
}


@frozen
class Failure:
    status: int
    error: dict = Factory(lambda: {"message": "scripted failure"})
    headers: dict = Factory(dict)


@frozen
class RecordedRequest:
    headers: dict
    content: bytes

    @property
    def body(self):
        return json.loads(self.content)

    @property
    def instructions(self):
        return self.body["messages"][0]["content"]

    @property
    def data(self):
        return json.loads(self.body["messages"][1]["content"])


class FakeChatCompletions(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.received_data = []
        self.answer = lambda data: data
        self.released = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def block_until_released(self, data):
        """An `answer` that waits until `released` is set."""
        self.released.wait()
        return data

    def serve_model(self, oko, *arguments):
        oko.get_output("model", "set", "--url", self.url, "--model", "scripted", *arguments)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = RecordedRequest(headers, self.rfile.read(int(headers["content-length"])))
        self.server.received_data.append(request)
        is_well_formed = self.path == "/v1/chat/completions" and request.body.keys() <= ACCEPTED_KEYS
        answer = self.server.answer(request.data) if is_well_formed else Failure(400)
        response_headers = {}
        if isinstance(answer, Failure):
            status, reply, response_headers = answer.status, {"error": answer.error}, answer.headers
        else:
            content = answer if isinstance(answer, str | list) else json.dumps(answer)
            status, reply = 200, {"choices": [{"message": {"role": "assistant", "content": content}}]}
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in response_headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass
