"""The checks of the local web port, and exposure of the token."""

import time
from urllib.parse import urlsplit

from tests.support.dashboard.sign_in import SignedInDevice, parse_ticket, post_ticket, send_request
from tests.support.polling import poll_until


def test_every_request_requires_a_matching_host_and_origin_and_no_file_holds_a_secret(oko):
    url = oko.get_json("up")["dashboard"]
    port, token = urlsplit(url).port, parse_ticket(url)
    foreign_host = f"example.com:{port}"

    page = send_request(port, f"/?token={token}")

    assert page.status == 200
    assert token not in f"{page.headers}{page.text}"
    assert "set-cookie" not in page.headers
    for target, method in (("/", "GET"), ("/proof", "GET"), ("/sign-in", "POST")):
        assert send_request(port, target, method, {"Oko-Ticket": token}).status == 200
        for headers in (
            {"Origin": "https://example.com"},
            {"Host": foreign_host},
            {"Host": foreign_host, "Origin": f"http://{foreign_host}"},
            {"X-Forwarded-For": "192.0.2.1"},
        ):
            assert send_request(port, target, method, {"Oko-Ticket": token, **headers}).status == 403
    assert send_request(port, method="POST").status == send_request(port, "/sign-in").status == 405
    for invalid_path in ("/../__init__.py", "/a/../../cli/main.py", "/%00", "/index.html"):
        assert send_request(port, invalid_path).status == 404
    redirect = send_request(port, "/?ticket=a%0D%0Ab", headers={"Host": f"localhost:{port}"})
    assert redirect.headers["location"] == f"http://127.0.0.1:{port}/?ticket=a%0D%0Ab"


def test_the_content_security_policy_allows_no_inline_or_external_source(oko):
    port = urlsplit(oko.get_json("up")["dashboard"]).port
    headers = send_request(port).headers

    policy = dict(directive.split(" ", 1) for directive in headers["content-security-policy"].split("; "))

    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert policy.pop("trusted-types") == "dompurify"
    allowed_sources = {"'none'", "'self'", "'script'", f"ws://127.0.0.1:{port}"}
    assert {source for sources in policy.values() for source in sources.split()} == allowed_sources
    assert (headers["cache-control"], headers["referrer-policy"]) == ("no-store", "no-referrer")


def test_the_browser_receives_a_single_use_ticket_and_never_the_token(oko):
    (browser := oko.project / "browser").write_text('#!/bin/sh\ncd; printf %s "$1" > url; mv url opened\n')
    browser.chmod(0o755)

    output = oko.get_output("dashboard", env={"BROWSER": str(browser)})

    poll_until((oko.home / "opened").exists)  # the command may exit before the browser does
    opened_url, token = (oko.home / "opened").read_text(), parse_ticket(oko.get_json("status")["dashboard"])
    port, ticket = urlsplit(opened_url).port, parse_ticket(opened_url)
    assert token not in opened_url + output
    assert send_request(port, f"/?ticket={ticket}").status == 200  # as a link preview would
    device = SignedInDevice.redeem_ticket(port, ticket)
    assert post_ticket(port, ticket).status == 403
    with device.open_feed() as feed:
        assert feed.request("service.status")["result"]["feed"] is None
        assert "may not call" in feed.request("service.dashboard")["error"]["message"]
    stored_text = "".join(path.read_text() for path in (*oko.state.glob("logs/*"), *oko.state.glob("*.json")))
    assert device.id in stored_text
    assert not any(secret in stored_text for secret in (token, ticket, device.secret))


def test_with_no_browser_a_single_use_link_is_printed_and_no_command_prints_the_token(oko):
    output = oko.get_output("dashboard", env={"SSH_CONNECTION": "yes"})

    url, token = output.partition("\n")[0], parse_ticket(oko.get_json("status")["dashboard"])
    assert post_ticket(urlsplit(url).port, parse_ticket(url)).status == 200
    for command in ("status", "up", "dashboard --no-open"):
        assert token not in output + oko.get_output(*command.split())
    assert f"ssh -N -L {urlsplit(url).port}:127.0.0.1:" in output
    started_at = time.monotonic()
    was_opened = oko.get_json("dashboard", env={"BROWSER": "false"})["opened"]
    # A browser still running at 2 s counts as open.
    assert was_opened is False or time.monotonic() - started_at > 2


def test_a_session_cannot_obtain_the_dashboard_url(oko):
    oko.start("a")

    oko.send("a", "run: oko dashboard --no-open; oko dashboard --pair; oko status --json")

    oko.wait_until(lambda: oko.call("sessions.messages", id="a", kinds=["tool_result"])["messages"])
    (result,) = oko.call("sessions.messages", id="a", kinds=["tool_result"])["messages"]
    assert "may not call service.dashboard" in result["text"]
    assert "may not call devices.pair" in result["text"]
    assert '"dashboard": null' in result["text"]
    assert parse_ticket(oko.get_json("status")["dashboard"]) not in result["text"]
