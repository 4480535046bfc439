"""Signing in with a real browser: on loopback across restarts, and as a phone through a TLS proxy."""

from contextlib import closing
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.support.browser import Tab
from tests.support.dashboard.sign_in import configure_public_url, find_free_port, parse_ticket
from tests.support.dashboard.tls_proxy import run_tls_proxy
from tests.support.dashboard.views import PHONE_SIZE, activate_by_keyboard, check_view

IPHONE_USER_AGENT = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) Version/18.0 Safari/604.1"
# The first websocket is one that the service refuses, and the second reports another build.
FAULT_INJECTION_SCRIPT = """
sessionStorage.loadCount = Number(sessionStorage.loadCount ?? 0) + 1;
window.WebSocket = class extends WebSocket {
  constructor(url, protocols) {
    super(sessionStorage.hasFailed ? url : "/missing", protocols);
    sessionStorage.hasFailed = true;
  }
};
const parseJson = JSON.parse;
JSON.parse = (text) => parseJson(text.replace(/"build": "\\w+"/, '"build": "newer"'));
"""


def test_a_link_signs_in_once_and_the_page_and_a_bookmark_outlast_a_restart(oko, tab, browser):
    links, urls = oko.get_json("dashboard", "--no-open"), []
    origin, token = f"http://127.0.0.1:{links['port']}", parse_ticket(links["dashboard"])
    tab.on("request", lambda request: urls.append(request.url))
    tab.on("websocket", lambda feed: urls.append(feed.url))
    tab.goto(links["once"])
    tab.wait_until_live()
    secret = tab.evaluate("window.isFirstLoad = true, localStorage.credential").split()[1]

    assert tab.url == f"{origin}/"
    assert not any(value in str([urls, tab.profile.cookies(), tab.content()]) for value in (token, secret))
    assert {urlsplit(url).netloc for url in urls} == {urlsplit(origin).netloc}
    with closing((other_tab := Tab(browser)).profile):
        other_tab.goto(links["once"])
        expect(other_tab.get_by_role("heading", level=1)).to_have_text("This browser is signed out")
        expect(other_tab.get_by_text("This link has been used")).to_be_visible()

    oko.get_output("down")
    expect(tab.get_by_role("alert")).to_contain_text("Oko is not reachable")
    bookmark_page = tab.profile.new_page()
    assert bookmark_page.goto(f"{origin}/#/devices").status == 503
    oko.get_output("up")

    tab.wait_until_live()
    assert tab.evaluate("window.isFirstLoad")
    expect(bookmark_page.get_by_text("this device")).to_be_visible()  # it has reloaded by itself
    tab.console_errors.clear()  # from the requests while the service was down


def test_a_failed_first_websocket_is_retried_and_another_build_is_loaded_once(oko, tab):
    tab.add_init_script(FAULT_INJECTION_SCRIPT)

    tab.open(oko)

    tab.wait_for_function("() => sessionStorage.loadCount === '2'")
    tab.wait_until_live()
    tab.navigate_to("/devices")
    expect(tab.get_by_text("publicUrl")).to_be_visible()
    assert tab.evaluate("sessionStorage.loadCount") == "2"
    assert "/missing" in tab.console_errors.pop(0)


def test_a_phone_pairs_through_a_tls_proxy_and_is_revoked_from_the_page(oko, tab, browser, tmp_path):
    public_port = find_free_port()
    phone = Tab(browser, viewport=PHONE_SIZE, user_agent=IPHONE_USER_AGENT, ignore_https_errors=True)
    with closing(phone.profile), run_tls_proxy(tmp_path / "proxy", public_port) as origin:
        configure_public_url(oko, origin, public_port)
        tab.open(oko, "/devices")
        phone.goto(origin)
        expect(phone.get_by_role("heading", level=1)).to_have_text("This device is not paired")
        check_view(phone)
        phone.set_viewport_size(PHONE_SIZE)

        activate_by_keyboard(tab, tab.get_button("Show a read-only code"))
        expect(tab.get_by_role("img", name="QR code")).to_be_visible()
        read_only_url = tab.locator(".pairing-code code").inner_text()
        check_view(tab)
        phone.goto(read_only_url)

        phone.wait_until_live()
        assert phone.url == f"{origin}/"
        phone.navigate_to("/devices")
        expect(phone.get_by_text("This device is read-only")).to_be_visible()
        phone_row = tab.get_by_role("listitem").filter(has_text="Safari on iPhone")
        expect(phone_row).to_contain_text("read-only")
        expect(tab.get_by_role("img", name="QR code")).to_have_count(0)

        phone.goto("about:blank")
        phone.goto(oko.get_json("dashboard", "--pair")["url"])
        phone.wait_until_live()
        phone.navigate_to("/devices")
        expect(phone.get_by_text("A paired device cannot pair another")).to_be_visible()
        expect(phone_row.locator(".pill")).to_have_text(["paired", "connected"])

        activate_by_keyboard(tab, phone_row.get_by_role("button"))
        activate_by_keyboard(tab, tab.get_by_role("dialog").get_by_role("button", name="Revoke"))

        expect(phone.get_by_role("heading", level=1)).to_have_text("This device is not paired")
        expect(phone_row).to_have_count(0)
        assert phone.console_errors == []
        assert parse_ticket(read_only_url) not in (tmp_path / "proxy/access.log").read_text()
