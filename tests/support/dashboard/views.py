"""Checks that apply to every view of the dashboard."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

INJECTED_MARKUP = "<img src=x onerror=alert(1)><b>bold</b></script>"
DESKTOP_SIZE = {"width": 1280, "height": 800}
PHONE_SIZE = {"width": 360, "height": 740}
_MAX_TAB_PRESSES = 80


def navigate_and_wait(tab, route):
    """`route` must name another page or id than the current one."""
    tab.evaluate("document.querySelector('main').dataset.previous = true")
    tab.navigate_to(route)
    expect(tab.locator("main:not([data-previous]) h1")).to_be_visible()
    expect(tab.locator(".loading")).to_have_count(0)


def wait_until_settled(tab):
    """Waits until no row ignores clicks and keys for having just appeared or moved."""
    # The page detects a move, as after a change of the viewport, only in its next frame.
    tab.evaluate("async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame) }")
    expect(tab.locator(".move-guard[aria-disabled]")).to_have_count(0)


def find_violations(tab, rules=None):
    if not tab.evaluate("'axe' in window"):  # `Axe.run` would parse its script at each call
        tab.evaluate(Axe().axe_script)
    options = {"resultTypes": ["violations"]} | ({"runOnly": rules} if rules else {})
    return [
        (violation["id"], [node["html"][:120] for node in violation["nodes"][:3]])
        for violation in tab.evaluate("async options => (await axe.run(options)).violations", options)
    ]


def check_view(tab):
    """The current view has no axe violation at either width in either theme, and no horizontal overflow."""
    for size, themes in ((PHONE_SIZE, ("light", "dark")), (DESKTOP_SIZE, ("dark", "light"))):
        tab.set_viewport_size(size)
        # Only the contrast depends on the theme.
        for theme, rules in zip(themes, (None, ["color-contrast"]), strict=True):
            tab.emulate_media(color_scheme=theme)
            violations = find_violations(tab, rules)
            assert violations == [], f"{size}, {theme}: {violations}"
        assert tab.locator("main").evaluate("main => main.scrollWidth - main.clientWidth") == 0, size


def focus_by_keyboard(tab, locator):
    """Presses Tab until `locator` has the focus."""
    expect(locator).to_be_visible()
    for _ in range(_MAX_TAB_PRESSES):
        if locator.evaluate("element => element === document.activeElement"):
            return
        tab.keyboard.press("Tab")
    raise AssertionError(f"{_MAX_TAB_PRESSES} presses of Tab did not reach {locator}")


def activate_by_keyboard(tab, locator):
    focus_by_keyboard(tab, locator)
    tab.keyboard.press("Enter")
