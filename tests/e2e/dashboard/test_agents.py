"""The ranking, the supervision tree, and the frame of an agent's page."""

import json
import re
import signal
import time

import psutil
from playwright.sync_api import expect

from tests.support.dashboard.views import (
    INJECTED_MARKUP,
    activate_by_keyboard,
    check_view,
    navigate_and_wait,
    wait_until_settled,
)
from tests.support.oko import end
from tests.support.polling import poll_until
from tests.support.transcripts.writers import ClaudeWriter

# A click's request is built with the clock a minute behind, as if the service had hung for that long.
BACKDATE_CLICKS_SCRIPT = """() => {
  const now = Date.now;
  const backdate = () => {
    Date.now = () => now() - 60000;
    setTimeout(() => (Date.now = now));
  };
  addEventListener("click", backdate, { capture: true });
}"""


def select_role(tab, name, role):
    tab.get_button(f"Role of {name}:").click()
    tab.get_by_role("menuitemradio", name=role).click()


def select_action(tab, label):
    tab.get_button("Actions", exact=True).click()
    tab.get_by_role("menuitem", name=label).click()


def get_roles(oko):
    records = oko.call("sessions.roles")["roles"]
    return {record["name"]: (record["role"], record["recordedBy"]) for record in records}


def test_roles_are_set_by_keyboard_refused_by_name_and_cleared(oko, tab):
    tab.open(oko, "/agents")
    expect(tab.get_by_text("No agents yet")).to_be_visible()
    oko.start("lead")
    expect(tab.get_button("Role of lead: none")).to_be_visible()

    for key in ("j", "Tab", "Enter", "Home", "Enter"):
        tab.keyboard.press(key)
    expect(tab.get_button("Role of lead: supervisor")).to_be_focused()
    oko.start("a")
    select_role(tab, "a", "Executor of lead")

    expect(tab.get_row("a")).to_have_class(re.compile("branch"))
    assert get_roles(oko) == {"lead": ("supervisor", "operator"), "a": ("executor", "operator")}
    select_role(tab, "lead", "Clear the role")
    expect(tab.locator("#toasts")).to_contain_text("session lead supervises a; it cannot lose its role")
    select_role(tab, "a", "Clear the role")
    expect(tab.get_button("Role of a: none")).to_be_visible()
    assert list(get_roles(oko)) == ["lead"]


def test_sign_buttons_interrupt_continue_resume_and_snooze(oko, tab):
    oko.write("declarations/attention.json", {"stalledCall": {"floor": 1, "ceiling": 1}})
    agent = oko.start_team("a")["a"]
    oko.send("a", f"run: sleep 600 # {INJECTED_MARKUP}", "--defect", "new")
    tab.open(oko)
    ranking = tab.get_region("Needs attention")

    tab.get_button("Interrupt").click()
    expect(tab.get_button("Send this")).to_be_visible()
    navigate_and_wait(tab, "/agents")
    expect(ranking).to_contain_text(INJECTED_MARKUP)
    expect(tab.locator("main :is(img, b, script)")).to_have_count(0)
    wait_until_settled(tab)
    check_view(tab)
    tab.get_button("Send this").click()
    tab.get_by_role("link", name="Read it").wait_for()
    assert "Continue with D1" in oko.read_demo_texts(agent["session"])[-1]

    oko.send("a", "die: 3", "--defect", "D1")
    ranking.get_by_role("listitem").filter(has_text="oko sessions resume").get_by_text(
        "Resume", exact=True
    ).click()
    expect(tab.get_row("a")).to_contain_text("idle")
    assert oko.register_for_cleanup(oko.get_terminal("a"))["pid"] != agent["pid"]

    oko.wait_for_sign("a", "stopped with open work")  # the page may still show the one from before the resume
    expect(tab.get_button("Send this")).to_be_visible()
    tab.get_button("Snooze: stopped with open work").click()
    tab.get_by_role("menuitem", name="Snooze for an hour").click()
    expect(ranking).to_contain_text("Stopped with open work (snoozed until")


def test_the_tree_is_paginated_and_filtered(oko, tab):
    for number in range(60):
        writer = ClaudeWriter(oko.home, now=time.time() - 100 * number - 10)
        writer.add_user_message(f"Task {number}.").add_answer("Done").save()
    tab.open(oko, "/agents")

    tab.get_button("Show more (35 left)").click()
    expect(tab.locator("tbody a")).to_have_text([f"Task {number}." for number in range(60)])
    tab.get_by_role("searchbox").fill("TASK 57.")
    expect(tab.locator("tbody tr")).to_have_text([re.compile("Task 57")])


def test_an_agents_page_interrupts_renames_follows_a_clear_restarts_resumes_and_ends(oko, tab):
    first_session = oko.start("a", "--text", "run: sleep 600")["session"]
    tab.open(oko, f"/agent/{first_session}")
    state = tab.locator(".agent-head .state")

    activate_by_keyboard(tab, tab.get_button("Interrupt"))
    expect(state).to_have_text("idle")
    activate_by_keyboard(tab, tab.get_button("Actions", exact=True))
    for key in ("ArrowDown", "Enter"):
        tab.keyboard.press(key)
    tab.get_by_label("Name", exact=True).fill("b")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("heading", level=1)).to_have_text("b")

    oko.call("sessions.command", id="b", command="/clear")
    oko.wait_until(lambda: oko.get_terminal("b")["session"] != first_session, "the next session")
    expect(tab.page).to_have_url(re.compile(oko.get_terminal("b")["session"]))
    select_action(tab, "Restart")
    tab.get_button("Restart", exact=True).click()
    expect(tab.locator("#toasts")).to_contain_text("Restarted: b.")

    tab.get_by_role("textbox").fill("A draft")
    end(oko.get_terminal("b")["pid"])
    expect(tab.get_region("Pending items")).to_contain_text("killed by signal 9")
    wait_until_settled(tab)
    check_view(tab)
    tab.get_button("Resume").click()
    expect(tab.locator("#toasts")).to_contain_text("Resumed: b.")
    oko.register_for_cleanup(oko.get_terminal("b"))
    expect(state).to_have_text("idle")
    expect(tab.get_by_role("textbox")).to_have_value("A draft")
    select_action(tab, "End")
    tab.get_button("End it").click()
    expect(state).to_have_text("ended")
    navigate_and_wait(tab, "/agents")
    expect(tab.get_row("b").get_by_role("button", name="Resume").first).to_be_visible()


def test_only_real_input_is_presence_and_an_action_on_an_unresponsive_service_expires(oko, tab):
    oko.start("a")
    methods = []
    tab.on(
        "websocket",
        lambda socket: socket.on("framesent", lambda text: methods.append(json.loads(text)["method"])),
    )
    tab.open(oko, "/agents")
    expect(tab.get_row("a")).to_be_visible()
    tab.evaluate("dispatchEvent(new PointerEvent('pointerdown'))")
    with tab.expect_console_message():  # after the frames that the page sent earlier
        tab.evaluate("console.debug('sent')")
    assert "notify.presence" not in methods
    tab.keyboard.press("Shift")
    poll_until(lambda: tab.evaluate("true") and "notify.presence" in methods, "the report")

    service = psutil.Process(oko.call("service.status")["service"]["pid"])
    tab.evaluate(BACKDATE_CLICKS_SCRIPT)
    service.send_signal(signal.SIGSTOP)
    try:
        expect(tab.get_by_role("alert")).to_contain_text("Oko is not answering")
        select_role(tab, "a", "Supervisor")
    finally:
        service.send_signal(signal.SIGCONT)

    expect(tab.locator("#toasts")).to_contain_text("expired before the service read it")
    tab.wait_until_live()
    assert get_roles(oko) == {}
