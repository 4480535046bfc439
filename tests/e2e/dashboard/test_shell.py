"""What surrounds every view: navigation, shortcuts, the theme and the Content Security Policy."""

from playwright.sync_api import expect

from tests.support.dashboard.views import PHONE_SIZE, activate_by_keyboard, check_view, find_violations

PAGES_BY_KEY = {
    "a": "Agents",
    "w": "Work",
    "u": "Usage",
    "s": "Send",
    "d": "Defects",
    "t": "Standing",
    "r": "Rules",
    "f": "Fleet",
    "v": "Devices",
    "i": "Inbox",
    "e": "Search",
}


def test_every_page_of_an_empty_home_opens_by_its_shortcut(oko, tab):
    tab.open(oko)

    for key, title in PAGES_BY_KEY.items():
        tab.keyboard.type(f"g{key}")
        expect(tab.get_by_role("heading", level=1)).to_have_text(title)
        expect(tab.page).to_have_title(f"{title} · Oko")
        expect(tab.locator(".loading, .problem")).to_have_count(0)


def test_menus_and_dialogs_work_by_keyboard_and_the_theme_outlives_a_reload(oko, tab):
    tab.open(oko)
    check_view(tab)
    tab.keyboard.press("?")
    expect(tab.get_by_role("dialog")).to_contain_text("Next row")
    assert find_violations(tab) == []
    tab.keyboard.press("Escape")

    tab.set_viewport_size(PHONE_SIZE)
    activate_by_keyboard(tab, tab.get_button("More"))
    expect(tab.get_by_role("menuitem", name="Usage")).to_be_focused()
    assert find_violations(tab) == []
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("heading", level=1)).to_have_text("Usage")

    tab.get_button("Theme").click()
    tab.get_by_role("menuitemradio", name="Dark").click()
    tab.reload()
    expect(tab.locator("body")).to_have_css("background-color", "rgb(14, 15, 18)")


def test_the_policy_forbids_turning_a_string_into_markup(oko, tab):
    tab.open(oko)

    with tab.expect_console_message(lambda message: "TrustedHTML" in message.text):
        error_message = tab.evaluate(
            "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.message } }"
        )

    assert "TrustedHTML" in error_message
    tab.console_errors[:] = [error for error in tab.console_errors if "TrustedHTML" not in error]
