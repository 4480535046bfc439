"""A mock of Ollama on loopback, with its handling of a prompt that exceeds the context length."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DEFAULT_CONTEXT_LENGTH = 4096
BYTES_PER_TOKEN = 4


class MockOllama(ThreadingHTTPServer):
    """`answer` receives the part of the prompt that fits the context."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = answer
        self.max_context_length = 131072
        self.has_native_api = True  # false behind a gateway
        self.honors_truncate = True  # false in older versions
        self.loaded_lengths = []  # one for each load of the model

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/api/ps" or not self.server.has_native_api:
            return self._send_json(404, {})
        models = [
            {"name": "small:latest", "context_length": length} for length in self.server.loaded_lengths[-1:]
        ]
        return self._send_json(200, {"models": models})

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        is_native = self.path == "/api/chat"
        options = request.get("options", {}) if is_native else {}
        context_length = min(options.get("num_ctx", DEFAULT_CONTEXT_LENGTH), server.max_context_length)
        if server.loaded_lengths[-1:] != [context_length]:
            server.loaded_lengths.append(context_length)
        prompt = "".join(message["content"] for message in request["messages"])
        visible_prompt = prompt[-context_length * BYTES_PER_TOKEN :]
        if (
            is_native
            and server.honors_truncate
            and visible_prompt != prompt
            and request.get("truncate") is False
        ):
            return self._send_json(400, {"error": "the input length exceeds the context length"})
        message = {"role": "assistant", "content": json.dumps(server.answer(visible_prompt))}
        token_count = min(
            max(
                len(visible_prompt) // BYTES_PER_TOKEN, len(visible_prompt.split()) + len(request["messages"])
            ),
            context_length,
        )
        if is_native:
            return self._send_json(
                200, {"message": message, "done_reason": "stop", "prompt_eval_count": token_count}
            )
        usage = {"prompt_tokens": token_count}
        return self._send_json(
            200, {"system_fingerprint": "fp_ollama", "choices": [{"message": message}], "usage": usage}
        )

    def _send_json(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
