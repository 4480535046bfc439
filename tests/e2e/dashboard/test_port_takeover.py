"""While Oko's port is left open, another program binds its port and the user reloads the page."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.support.dashboard.sign_in import SignedInDevice
from tests.support.polling import poll_until

COUNT_WORKERS_SCRIPT = "navigator.serviceWorker.getRegistrations().then((workers) => workers.length)"
SERVICE_WORKER_SCRIPT = b"""onfetch = (event) => {
  if (event.request.mode === "navigate") event.respondWith(new Response("The foreign server's page"));
}"""


@contextmanager
def serve_foreign_page(port):
    """Serves a foreign page on `port`, and yields the list of received requests."""
    requests = []

    class ForeignServer(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(f"{self.path}\n{self.headers}")
            is_script = self.path.endswith(".js")
            self.send_response(200)
            self.send_header("content-type", "text/javascript" if is_script else "text/html")
            self.end_headers()
            self.wfile.write(SERVICE_WORKER_SCRIPT if is_script else b'{"proof": "0"}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), ForeignServer) as server:
        Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield requests
        finally:
            server.shutdown()


def test_a_third_party_page_on_the_port_gets_nothing_of_use_and_its_service_worker_is_removed(oko, tab):
    tab.open(oko)
    url, port = tab.url, urlsplit(tab.url).port
    other_page = tab.profile.new_page()
    other_page.goto(url)
    expect(other_page.locator(".connection-status")).to_have_text("Live")
    oko.get_output("down", "--all")

    with serve_foreign_page(port) as requests:
        for _ in range(2):  # the second request shows that the page has rejected the first proof
            with tab.expect_response("**/proof?*"):
                pass
        assert all("/feed" not in request for request in requests)
        other_page.reload()
        device_id, secret = other_page.evaluate("localStorage.credential").split()
        other_page.evaluate(
            "navigator.serviceWorker.register('/w.js').then(() => navigator.serviceWorker.ready)"
        )
    oko.get_output("up", "--port", port)

    assert not SignedInDevice(port, device_id, secret).is_accepted()
    expect(tab.get_by_role("heading", level=1)).to_have_text("This browser is signed out")
    tab.reload()
    expect(tab.get_by_text("The foreign server's page")).to_be_visible()
    poll_until(lambda: not other_page.evaluate(COUNT_WORKERS_SCRIPT), "the worker's removal")
    tab.goto("about:blank")
    tab.open(oko)
    tab.console_errors.clear()  # errors from requests made while the service was down
