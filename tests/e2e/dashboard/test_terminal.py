"""The terminal pane."""

import re

from playwright.sync_api import expect

from tests.support.dashboard.terminal import (
    get_terminal_size,
    start_recorder,
    wait_for_keys,
    wait_for_size,
    write_agent_output,
)
from tests.support.dashboard.views import INJECTED_MARKUP, PHONE_SIZE, check_view, focus_by_keyboard
from tests.support.model_server import Step
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis

PASTE_SCRIPT = """(textarea, text) => {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text/plain", text);
  textarea.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }));
}"""
SET_HIDDEN_SCRIPT = """(isHidden) => {
  Object.defineProperty(document, "hidden", { value: isHidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""
# One script finds and reads the spans, since each redraw replaces them.
HAS_COLOUR_SCRIPT = """(rows) => [...rows.querySelectorAll("span")].some((span) => {
  const channels = getComputedStyle(span).color.match(/[0-9]+/g).slice(0, 3);
  return Math.max(...channels) - Math.min(...channels) > 30;
})"""
# Bracketed paste, focus and mouse reports, a title, a clipboard write, a true colour and two links.
AGENT_OUTPUT = (
    "\x1b[?2004;1004;1000;1006h\x1b]2;Changed\x07\x1b]52;c;Q2hhbmdlZA==\x07\r\n"
    f"\x1b[38;2;255;170;0m{INJECTED_MARKUP}\x1b[0m\r\n"
    "\x1b]8;;javascript:alert(1)\x07script-link\x1b]8;;\x07\r\n"
    "\x1b]8;;https://real.invalid/path\x07https://shown.invalid\x1b]8;;\x07\r\n"
)


def click_text(tab, text):
    """The rows take no pointer events, and a link is detected only when the pointer moves."""
    box = tab.locator(".xterm-rows").get_by_text(text).bounding_box()
    tab.mouse.move(box["x"] + 10, box["y"] + box["height"] / 2, steps=2)
    tab.mouse.down()
    tab.mouse.up()


def test_output_stays_text_and_only_an_engaged_viewer_types_and_resizes(oko, tab):
    agent = start_recorder(oko)
    tab.open(oko, "/agent/a?tab=terminal")
    rows, status = tab.locator(".xterm-rows"), tab.locator(".terminal-status")
    textarea, pane = tab.get_by_role("textbox", name="Terminal input"), tab.get_region("Terminal")
    expect(rows).to_contain_text("ready")
    title = tab.title()

    # To the service, a C1 control in UTF-8 is text, so these queries reach xterm.js.
    write_agent_output(agent, f"{AGENT_OUTPUT}\x9b5n\x9bc\x9b6ndone".encode())
    expect(rows).to_contain_text("done")
    expect(rows.get_by_text(INJECTED_MARKUP)).to_have_css("color", "rgb(255, 170, 0)")
    click_text(tab, "script-link")
    click_text(tab, "shown.invalid")
    expect(tab.get_by_role("dialog")).to_contain_text("https://real.invalid/path")
    tab.get_button("Cancel").click()
    assert tab.title() == title
    check_view(tab)
    pane.focus()
    focus_by_keyboard(tab, tab.get_button("Screen reader mode"))  # through the terminal, which is no trap
    tab.keyboard.press("Enter")
    expect(pane.get_by_role("listitem").filter(has_text="script-link")).to_have_count(1)
    tab.keyboard.press("Enter")
    assert get_terminal_size(agent) == (120, 40)

    write_agent_output(agent, b"\x1b[?1004;1000lquiet")
    expect(rows).to_contain_text("quiet")
    pane.focus()
    focus_by_keyboard(tab, textarea)
    tab.keyboard.type("gi")
    tab.keyboard.press("Tab")
    tab.keyboard.press("Shift+Enter")
    textarea.evaluate(PASTE_SCRIPT, "a\x1b[201~\nb")
    expected_keys = b"gi\t\n\x1b[200~a[201~\rb\x1b[201~"
    wait_for_keys(oko, expected_keys)
    expect(status).to_contain_text("Attached{}×{}".format(*get_terminal_size(agent)))
    assert get_terminal_size(agent) != (120, 40)
    tab.keyboard.press("Control+\\")
    expect(pane).to_be_focused()
    expect(status).to_contain_text("Viewing")

    tab.set_viewport_size(PHONE_SIZE)
    for name in ("Fit", "Esc", "Up", "Ctrl+C", "Enter"):
        pane.get_by_role("button", name=name).click()
    wait_for_keys(oko, expected_keys := expected_keys + b"\x1b\x1b[A\x03\r")
    columns, row_count = get_terminal_size(agent)
    assert columns < 60
    tab.evaluate(SET_HIDDEN_SCRIPT, True)
    wait_for_size(agent, (80, max(row_count, 24)))
    expect(status).to_contain_text("Connecting")
    tab.evaluate(SET_HIDDEN_SCRIPT, False)
    expect(status).to_contain_text("Viewing80")

    oko.call("sessions.end", id="a")
    expect(pane.get_by_role("status")).to_contain_text("has ended")
    tab.reload()
    expect(rows).to_contain_text("quiet")
    expect(tab.get_button("Fit")).to_have_count(0)


def test_keys_are_dropped_while_the_service_is_down_and_the_terminal_then_recovers(oko, tab):
    start_recorder(oko)
    tab.open(oko, "/agent/a?tab=terminal")
    notice = tab.get_region("Terminal").get_by_role("status")
    expect(tab.locator(".terminal-status")).to_contain_text("Viewing")
    tab.locator(".terminal-viewport").click()

    oko.kill()
    expect(notice).to_contain_text("keys are dropped")
    tab.keyboard.type("lost")
    oko.get_output("up")
    expect(tab.locator(".terminal-status")).to_contain_text("Viewing")
    tab.keyboard.type("kept")

    wait_for_keys(oko, b"kept")
    expect(tab.locator(".xterm-rows")).to_contain_text("ready")
    tab.console_errors[:] = [
        error for error in tab.console_errors if not re.search("Failed to load|WebSocket", error)
    ]


@needs_real_clis
def test_a_person_types_to_claude_sees_its_colours_and_answers_its_dialog(oko, clis, model, tab):
    model.set_script("TOUCH", Step(shell="touch approved"), Step(say="It is done."))
    oko.start("claude", harness="claude", asks_permission=True)
    tab.open(oko, "/agent/claude?tab=terminal")
    rows = tab.locator(".xterm-rows")
    expect(tab.locator(".terminal-status")).to_contain_text("Viewing")

    tab.locator(".terminal-viewport").click()
    tab.keyboard.type("TOUCH it")
    expect(rows).to_contain_text("TOUCH it")
    tab.keyboard.press("Enter")
    expect(rows).to_contain_text(re.compile(r"touch approved.*1\. Yes"))
    poll_until(lambda: rows.evaluate(HAS_COLOUR_SCRIPT), "text that is not grey")
    oko.wait_for_state("claude", "dialog")
    tab.get_region("Terminal").get_by_role("button", name="Enter").click()

    expect(rows).to_contain_text("It is done.")
    assert (oko.project / "approved").exists()
