"""Pairing at the port of the user's proxy, and what a paired device may do."""

import json

import pytest
from websockets.exceptions import ConnectionClosed

from oko.core.limits import MAX_FAILED_PAIRINGS_PER_MINUTE
from oko.io.rpc.authentication import compute_proof, hash_secret
from tests.support.dashboard.sign_in import (
    PUBLIC_ORIGIN,
    SignedInDevice,
    can_bind_port,
    configure_public_url,
    pair_device,
    parse_ticket,
    post_ticket,
    send_request,
    sign_in_locally,
)
from tests.support.polling import poll_until

FORBIDDEN = -32001


def wait_until_closed(feed):
    with pytest.raises(ConnectionClosed):
        feed.wait_until(lambda _: False, "the connection to close")


def test_a_printed_code_pairs_once_and_a_revocation_closes_every_websocket(oko):
    assert "requires publicUrl" in oko.run_expecting_error("dashboard", "--pair")
    port = configure_public_url(oko)  # with the service running

    *qr_lines, url, _, forward_line = oko.get_output("dashboard", "--pair").splitlines()

    assert qr_lines[2].startswith("    █▀▀▀▀▀█")  # the quiet zone, and a finder pattern
    assert url.startswith(f"{PUBLIC_ORIGIN}/#ticket=")
    assert f"127.0.0.1:{port}" in forward_line
    phone, other_phone = SignedInDevice.redeem_ticket(port, parse_ticket(url)), pair_device(oko)
    assert post_ticket(port, parse_ticket(url)).status == 403
    proof_target = f"/proof?device={phone.id}&nonce=n"
    proof = compute_proof(hash_secret(phone.secret), "n")
    assert json.loads(send_request(port, proof_target).text) == {"proof": proof}
    with phone.open_feed() as feed, phone.open_feed() as second_feed, other_phone.open_feed() as other_feed:
        row = oko.get_output("devices", "list").splitlines()[1]
        assert row.split() == [phone.id, "A", "browser", PUBLIC_ORIGIN, "full", "connected"]
        assert "none is revoked" in oko.run_expecting_error("devices", "revoke", phone.id, "unknown")

        oko.get_output("devices", "revoke", phone.id)

        wait_until_closed(feed)
        wait_until_closed(second_feed)
        assert "result" in other_feed.request("feed.ping")
        assert not phone.is_accepted()
        assert json.loads(send_request(port, proof_target).text) == {"proof": None}
        unused_ticket = parse_ticket(oko.call("devices.pair")["url"])

        oko.get_output("devices", "revoke", "--all")

        wait_until_closed(other_feed)
        assert post_ticket(port, unused_ticket).status == 403


def test_a_read_only_device_reads_and_a_full_one_acts_but_neither_gets_a_secret(oko):
    configure_public_url(oko)
    oko.start("a")
    reader = pair_device(oko, "--read-only")

    with reader.open_feed() as feed:
        assert feed.snapshot.items() >= {"type": "device", "readOnly": True}.items()
        assert "result" in feed.request("feed.subscribe", id="a", to="screen")
        assert "result" in feed.request("sessions.screen", id="a")
        assert feed.request("sessions.end", id="a")["error"]["code"] == FORBIDDEN
        assert feed.request("service.status")["result"]["feed"] is None

        phone = pair_device(oko, secret=reader.secret)  # the same browser, which replaces its device

        wait_until_closed(feed)
    with phone.open_feed() as feed:
        assert feed.request("service.status")["result"]["dashboard"] is None
        for method in ("devices.pair", "service.dashboard"):
            assert feed.request(method)["error"]["code"] == FORBIDDEN
        assert "result" in feed.request("sessions.end", id="a")
    assert pair_device(oko, secret=phone.secret) == phone


def test_no_secret_of_one_port_is_valid_at_the_other_whatever_the_headers(oko):
    port = configure_public_url(oko)
    browser, phone, links = sign_in_locally(oko), pair_device(oko), oko.call("service.dashboard")
    token = parse_ticket(links["dashboard"])

    assert not browser.is_accepted(port)
    assert not phone.is_accepted(browser.port)
    assert not SignedInDevice(port, "", token).is_accepted()
    assert post_ticket(port, token).status == post_ticket(port, parse_ticket(links["once"])).status == 403
    assert post_ticket(browser.port, parse_ticket(oko.call("devices.pair")["url"])).status == 403
    for host in ("oko.example", "oko.example:443", f"127.0.0.1:{port}"):
        response = send_request(port, headers={"Host": host, "Origin": PUBLIC_ORIGIN})
        assert "connect-src 'self' wss://oko.example;" in response.headers["content-security-policy"]
    for headers in (
        {"Host": f"127.0.0.1:{browser.port}"},
        {"Host": "other.example"},
        {"Origin": "http://oko.example"},
        {"Origin": f"http://127.0.0.1:{port}"},
    ):
        assert send_request(port, headers=headers).status == 403
    assert send_request(browser.port, headers={"Host": "oko.example"}).status == 403

    for _ in range(MAX_FAILED_PAIRINGS_PER_MINUTE):
        status = post_ticket(port, "wrong").status
    assert status == 429
    assert phone.is_accepted()
    assert post_ticket(browser.port, parse_ticket(links["once"])).status == 200


def test_another_public_url_revokes_the_paired_devices_and_none_closes_the_port(oko):
    port = configure_public_url(oko)
    browser, phone = sign_in_locally(oko), pair_device(oko)

    with phone.open_feed() as feed:
        oko.write("config.toml", 'publicUrl = "http://oko.example"')
        assert "must use HTTPS" in oko.run_expecting_error("dashboard", "--pair")
        assert "result" in feed.request("feed.ping")

        configure_public_url(oko, "https://other.example", port)

        wait_until_closed(feed)
    second_phone = pair_device(oko)
    assert (phone.is_accepted(), second_phone.is_accepted()) == (False, True)

    oko.write("config.toml", "")

    assert [device["id"] for device in oko.get_json("devices", "list")["devices"]] == [browser.id]
    poll_until(lambda: can_bind_port(port), "both processes to close the port")
