"""Real Chromium, from the PATH, and a tab that records console errors and warnings."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 30_000
_OFFLINE_FLAGS = (
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
_MACOS_CHROME = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
# The headless shell has no browser UI, which costs a renderer process for each window.
_BROWSER_PROGRAMS = (
    "chromium-headless-shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
    _MACOS_CHROME,
)

expect.set_options(timeout=TIMEOUT_MS)


@contextmanager
def launch_chromium(home):
    program = next(filter(None, map(shutil.which, _BROWSER_PROGRAMS)), None)
    assert program, "these tests need Chromium on the PATH; on Debian, `apt-get install chromium`"
    with sync_playwright() as playwright:
        env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        browser = playwright.chromium.launch(executable_path=program, args=list(_OFFLINE_FLAGS), env=env)
        try:
            yield browser
        finally:
            browser.close()


class Tab:
    """A Playwright page in an isolated browser context."""

    def __init__(self, browser, **options):
        self.profile = browser.new_context(**{"viewport": {"width": 1280, "height": 800}, **options})
        self.profile.set_default_timeout(TIMEOUT_MS)
        self.page = self.profile.new_page()
        self.console_errors = []
        self.page.on("console", self._record_console_message)
        self.page.on("pageerror", lambda error: self.console_errors.append(error.stack or str(error)))

    def _record_console_message(self, message):
        if message.type in ("error", "warning"):
            self.console_errors.append(f"{message.text} ({message.location['url']})")

    def __getattr__(self, name):
        return getattr(self.page, name)

    def open(self, oko, route="/"):
        self.page.goto(f"{oko.get_json('up')['dashboard']}#{route}")
        self.wait_until_live()
        return self

    def wait_until_live(self):
        expect(self.page.locator(".connection-status")).to_have_text("Live")

    def navigate_to(self, route):
        self.page.evaluate("route => { location.hash = route }", route)

    def get_button(self, name, **options):
        return self.page.get_by_role("button", name=name, **options)

    def get_region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def get_row(self, name):
        return self.page.get_by_role("row").filter(has=self.page.get_by_role("link", name=name, exact=True))
