"""A loopback server for Apprise's `json://` and `ntfy://` plugins."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cretT0ken"


class PushHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "/hang/" in self.path:
            self.server.close_event.wait()
            return
        if is_accepted := "/deny/" not in self.path:
            self.server.pushes.append(payload)
        self.send_response(200 if is_accepted else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"path": self.path}).encode())  # as servers that echo the token do

    def log_message(self, *_):
        pass


class PushServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), PushHandler)
        self.pushes, self.close_event = [], threading.Event()

    def build_url(self, behaviour="accept"):
        """`behaviour` is accept, deny or hang."""
        return f"json://127.0.0.1:{self.server_port}/{behaviour}/{SECRET}"


@contextmanager
def run_push_server():
    with PushServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.close_event.set()
            server.shutdown()
