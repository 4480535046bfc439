"""The rules of tickets, devices and `publicUrl`."""

import json
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from oko.api import OPERATIONS
from oko.api.feed import FEED_OPERATIONS
from oko.api.operation import Access, NoParameters, Operation, RouteEffect
from oko.core.devices import derive_device_name, parse_public_origin
from oko.core.errors import Forbidden, Refusal
from oko.core.limits import MAX_DEVICES, MAX_FAILED_PAIRINGS_PER_MINUTE, MAX_TICKETS
from oko.io.keeper.port_lease import PortListener
from oko.io.storage.config import load_config
from oko.io.system.home import Home
from oko.service.sign_in import devices as devices_module
from oko.service.sign_in.devices import DeviceRegistry
from oko.service.sign_in.endpoints import build_local_endpoint, build_public_endpoint
from oko.service.sign_in.feed_access import FeedAccess
from oko.service.sign_in.ports import WebPorts
from oko.service.sign_in.tickets import RateLimitError, TicketStore
from oko.service.transport import http

LOCAL_ENDPOINT = build_local_endpoint(PortListener("local", 7000, None))
PUBLIC_ENDPOINT = build_public_endpoint(PortListener("public", 7001, None), "https://oko.example")


@pytest.fixture
def home(tmp_path):
    (home := Home(str(tmp_path))).ensure_directory()
    return home


def build_paired_access(home, *, is_read_only):
    registry = DeviceRegistry(home)
    device, _ = registry.add_device(PUBLIC_ENDPOINT, "A phone", is_read_only=is_read_only)
    return FeedAccess(registry, device), registry


def run_with_mock_clock(function):
    trio.run(function, clock=trio.testing.MockClock(autojump_threshold=0))


@pytest.mark.parametrize(
    ("url", "expected_origin"),
    [
        ("https://Oko.Example/", "https://oko.example"),
        ("https://oko.example:443", "https://oko.example"),
        ("https://192.0.2.1:08443", "https://192.0.2.1:8443"),
        ("https://[2001:db8::1]:8443", "https://[2001:db8::1]:8443"),
    ],
)
def test_a_public_url_is_normalized_to_its_origin(url, expected_origin):
    assert parse_public_origin(url) == expected_origin
    endpoint = build_public_endpoint(PUBLIC_ENDPOINT.listener, expected_origin)
    assert expected_origin.removeprefix("https://") in endpoint.allowed_hosts


@pytest.mark.parametrize(
    ("url", "expected_cause"),
    [
        *((url, "must use HTTPS") for url in ("", "http://oko.example", "oko.example", "wss://oko.example")),
        *((f"https://{rest}", "no user, path") for rest in ("a/oko", "a?b", "a#b", "me:hunter2@a")),
        *((f"https://{rest}", "ASCII host") for rest in ("", "a; b", "*.a", "ö.a", "a\n", "a:b", "[:]")),
        *((f"https://a:{port}", "from 1 to 65535") for port in (0, 65536)),
    ],
)
def test_a_public_url_that_is_no_https_origin_is_refused(home, tmp_path, url, expected_cause):
    (tmp_path / ".oko/config.toml").write_text(f"publicUrl = {json.dumps(url)}")

    with pytest.raises(Refusal, match=expected_cause) as refusal:
        load_config(home)
    assert "hunter2" not in str(refusal.value)


def test_a_device_is_named_only_with_fixed_words():
    assert derive_device_name("(iPhone; like Mac OS X) Version/26 Safari/604.1") == "Safari on iPhone"
    assert derive_device_name("(Linux; Android 10; K) Chrome/150 Safari/537.36") == "Chrome on Android"
    assert derive_device_name("<script>\x1b[2J") == "A browser"


def test_a_ticket_works_once_within_two_minutes_and_the_oldest_is_evicted():
    async def check_tickets():
        store = TicketStore(is_rate_limited=False)
        evicted_code, code, late_code, *_ = (
            store.issue_ticket(is_read_only=True) for _ in range(MAX_TICKETS + 1)
        )
        await trio.sleep(119)
        assert store.redeem_ticket(code).is_read_only
        assert store.redeem_ticket(code) is store.redeem_ticket(evicted_code) is None
        await trio.sleep(1)
        assert store.redeem_ticket(late_code) is None

    run_with_mock_clock(check_tickets)


def test_failed_attempts_block_pairing_for_a_minute_and_consume_no_ticket():
    async def check_rate_limit():
        store = TicketStore(is_rate_limited=True)
        code = store.issue_ticket()
        for _ in range(MAX_FAILED_PAIRINGS_PER_MINUTE):
            assert store.redeem_ticket("wrong") is None
        await trio.sleep(59)
        with pytest.raises(RateLimitError):
            store.redeem_ticket(code)
        await trio.sleep(1)
        assert store.redeem_ticket(code)

    run_with_mock_clock(check_rate_limit)


def test_a_secret_is_valid_only_at_its_own_listener_and_origin(home):
    device, secret = DeviceRegistry(home).add_device(PUBLIC_ENDPOINT, "A phone", is_read_only=False)
    registry, listener = DeviceRegistry(home), PUBLIC_ENDPOINT.listener

    assert registry.find_device(PUBLIC_ENDPOINT, ["other", secret]) == device
    for endpoint in (
        LOCAL_ENDPOINT,
        build_public_endpoint(listener._replace(id="rebound"), PUBLIC_ENDPOINT.origin),
        build_public_endpoint(listener, "https://other.example"),
    ):
        assert registry.find_device(endpoint, [secret]) is None
        assert registry.find_proof(endpoint, device.id, "nonce") is None


def test_past_the_limit_the_longest_unused_device_of_that_port_is_revoked(home):
    registry = DeviceRegistry(home)
    phone, _ = registry.add_device(PUBLIC_ENDPOINT, "A phone", is_read_only=False)
    connected_browser, _ = registry.add_device(LOCAL_ENDPOINT, "A browser", is_read_only=False)

    with registry.track_connection(connected_browser.id, pytest.fail):
        oldest_browser, *_ = (
            registry.add_device(LOCAL_ENDPOINT, "A browser", is_read_only=False)[0]
            for _ in range(MAX_DEVICES)
        )

    assert len(registry.list_devices()) == MAX_DEVICES + 1
    devices = phone, connected_browser, oldest_browser
    assert [registry.is_signed_in(device.id) for device in devices] == [True, True, False]


def test_a_revocation_that_cannot_be_written_still_outlasts_the_service(home, monkeypatch):
    def fail_write(*_, **__):
        raise OSError("No space left on device")

    registry = DeviceRegistry(home)
    device, secret = registry.add_device(PUBLIC_ENDPOINT, "A phone", is_read_only=False)
    registry.add_device(LOCAL_ENDPOINT, "A browser", is_read_only=False)
    monkeypatch.setattr(devices_module, "replace_file", fail_write)

    registry.revoke_devices([device.id])

    assert DeviceRegistry(home, registry.revision).find_device(PUBLIC_ENDPOINT, [secret]) is None


def test_an_outdated_file_is_removed_so_that_no_keeper_stays_for_it(home, tmp_path):
    DeviceRegistry(home).add_device(LOCAL_ENDPOINT, "A browser", is_read_only=False)
    assert (tmp_path / ".oko/devices.json").exists()

    assert DeviceRegistry(home, min_revision=1).list_devices() == []
    assert not (tmp_path / ".oko/devices.json").exists()


def test_a_read_only_device_is_refused_every_operation_that_is_not_declared_read_only(home):
    access, _ = build_paired_access(home, is_read_only=True)
    undeclared_operation = Operation("feed.new", NoParameters, NoParameters, Access.ANY_SESSION)
    acting_operations = [
        operation
        for operation in (*OPERATIONS.values(), *FEED_OPERATIONS.values())
        if not operation.is_read_only
    ]

    for operation in (undeclared_operation, *acting_operations):
        with pytest.raises(Forbidden, match=f"may not call {operation.name}"):
            access.check_operation(operation, {})
    expected_names = {"inbox.read", "notify.presence", "service.dashboard", "devices.pair", "devices.revoke"}
    expected_names |= {"terminal.write", "terminal.resize"}
    assert expected_names <= {operation.name for operation in acting_operations}
    for operation in OPERATIONS.values():
        if operation.route and operation.route.effect in (RouteEffect.ACT, RouteEffect.SEND):
            assert not operation.is_read_only, operation.name


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("work.diff", {"env": {"GIT_EXTERNAL_DIFF": "true"}}),
        ("work.project", {"cwd": "/"}),
        ("sessions.attention", {"file": "/other.json"}),
        ("tasks.rules", {"database": "other.db"}),
    ],
)
def test_a_read_only_device_chooses_no_path_database_or_variable(home, method, params):
    access, _ = build_paired_access(home, is_read_only=True)

    access.check_operation(OPERATIONS[method], {})
    with pytest.raises(Forbidden, match=f"may not pass `{next(iter(params))}`"):
        access.check_operation(OPERATIONS[method], params)


def test_a_request_that_was_buffered_before_a_revocation_is_refused(home):
    access, registry = build_paired_access(home, is_read_only=False)

    registry.revoke_devices([access.caller.device])

    with pytest.raises(Forbidden, match="has been revoked"):
        access.check_operation(OPERATIONS["inbox.list"], {})


@pytest.mark.parametrize(("is_another_user", "expected_status"), [(False, b"200"), (True, b"403")])
def test_only_the_own_user_signs_in_locally(home, monkeypatch, is_another_user, expected_status):
    monkeypatch.setattr(http, "is_another_user", lambda *_: is_another_user)
    ports = WebPorts(home, None)
    port, listener = ports.local.listener.port, ports.local.listener.listener
    handler = http.HttpHandler(ports, SimpleNamespace(), None)

    async def request_sign_in():
        async with await trio.open_tcp_stream("127.0.0.1", port) as client:
            head = f"POST /sign-in HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nOko-Ticket: {ports.token}\r\n\r\n"
            await client.send_all(head.encode())
            async with trio.SocketStream(trio.socket.from_stdlib_socket(listener.accept()[0])) as stream:
                await handler.serve_connection(ports.local, stream)
            return await client.receive_some()

    with listener:
        assert trio.run(request_sign_in).split()[1] == expected_status
