"""Signs devices in as the page does, with no browser. The benchmarks use it too."""

import http.client
import json
import socket
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.feed import FeedClient
from tests.support.service.feed import UPGRADE_HEADERS

PUBLIC_ORIGIN = "https://oko.example"


class Response(NamedTuple):
    status: int
    headers: object
    text: str


def send_request(port, target="/", method="GET", headers=frozendict()):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, target, headers=headers)
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read().decode())


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def can_bind_port(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def configure_public_url(oko, origin=PUBLIC_ORIGIN, port=None):
    """Returns the port to which a proxy forwards."""
    port = port or find_free_port()
    oko.write("config.toml", f'publicUrl = "{origin}"\npublicPort = {port}\n')
    return port


def parse_ticket(url):
    """The ticket of a link, or its token."""
    return url.rpartition("=")[2]


def post_ticket(port, ticket, secret=""):
    return send_request(port, "/sign-in", "POST", {"Oko-Ticket": ticket, "Oko-Secret": secret})


class SignedInDevice(NamedTuple):
    port: int
    id: str
    secret: str

    @classmethod
    def redeem_ticket(cls, port, ticket, secret=""):
        response = post_ticket(port, ticket, secret)
        assert response.status == 200, response.text
        return cls(port, **json.loads(response.text))

    def open_feed(self):
        """The client's `snapshot` is the `device` frame."""
        return FeedClient(f"ws://127.0.0.1:{self.port}/feed", subprotocols=["oko.page", self.secret])

    def is_accepted(self, port=None):
        headers = UPGRADE_HEADERS | {"Sec-WebSocket-Protocol": f"oko.page, {self.secret}"}
        return send_request(port or self.port, "/feed", headers=headers).status == 101


def sign_in_locally(oko):
    url = oko.get_json("dashboard", "--no-open")["once"]
    return SignedInDevice.redeem_ticket(urlsplit(url).port, parse_ticket(url))


def pair_device(oko, *flags, secret=""):
    pairing = oko.get_json("dashboard", "--pair", *flags)
    return SignedInDevice.redeem_ticket(pairing["port"], parse_ticket(pairing["url"]), secret)
