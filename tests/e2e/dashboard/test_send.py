"""Drafts, fan-outs and retries."""

import re

import psutil
from playwright.sync_api import expect

from tests.support.dashboard.views import INJECTED_MARKUP, check_view, navigate_and_wait


def leave_and_return(tab):
    navigate_and_wait(tab, "/defects")
    navigate_and_wait(tab, "/send")


def test_a_fan_out_shows_each_delivery_keeps_its_retry_and_is_followed_up_on_its_defect(oko, tab):
    team = oko.start_team("idle", "busy", "asking")
    oko.send("busy", "run: sleep 600", "--defect", "new")
    oko.send("asking", "ask: true", "--defect", "new")
    oko.wait_for_state("asking", "dialog")
    tab.open(oko, "/send")
    targets, text = tab.get_region("Targets"), f"Rebase.\n{INJECTED_MARKUP}"

    tab.get_by_label("Defect").select_option("new")
    tab.get_by_role("textbox", name="Instruction").fill(text)
    tab.get_button("Send to 3").click()

    expect(tab.get_row("idle")).to_contain_text("submitted")
    expect(tab.get_row("busy")).to_contain_text("queued")
    expect(tab.get_row("asking")).to_contain_text(re.compile("refused.*permission dialog"))
    expect(tab.get_region("Recent deliveries")).to_contain_text(INJECTED_MARKUP)
    check_view(tab)
    oko.call("sessions.interrupt", id="busy")
    expect(tab.get_row("busy")).to_contain_text("submitted")
    oko.call("sessions.answer", id="asking", decision="deny")
    oko.wait_for_state("asking", "idle")

    leave_and_return(tab)
    targets.get_by_role("button", name="Try again").click()

    expect(targets.get_by_role("status")).to_have_text("3 submitted")
    expect(tab.get_button("Try again")).to_have_count(0)
    for executor in ("idle", "busy", "asking"):
        assert sum(sent.endswith(text) for sent in oko.read_demo_texts(team[executor]["session"])) == 1

    tab.reload()
    expect(tab.get_by_label("Defect")).to_have_value("D3")
    tab.keyboard.type("mThen test.")
    tab.keyboard.press("Control+Enter")

    expect(tab.get_by_role("textbox")).to_have_value("")
    assert len(oko.call("defects.list")["defects"]) == 3


def test_a_draft_keeps_its_team_defect_and_timing(oko, tab):
    oko.start_team("a")
    oko.call("defects.record", title="The build fails")
    tab.open(oko, "/send")
    tab.get_by_role("textbox").fill("For the first team")
    tab.get_by_label("Defect").select_option("D1")
    tab.get_by_label("When a busy agent gets it").select_option("now")
    oko.start("other", "--role", "supervisor")
    oko.start("b", "--supervisor", "other")

    leave_and_return(tab)
    tab.reload()

    expect(tab.get_by_role("textbox")).to_have_value("For the first team")
    expect(tab.get_by_label("Defect")).to_have_value("D1")
    expect(tab.get_by_label("When a busy agent gets it")).to_have_value("now")
    expect(tab.get_row("a")).to_be_visible()

    oko.call("defects.withdraw", id="D1")
    expect(tab.get_by_label("Defect").locator("option:checked")).to_have_text("D1 (not open)")
    oko.call("sessions.role_clear", id="a")
    oko.call("sessions.role_clear", id="lead")
    expect(tab.get_by_role("alert")).to_contain_text("This draft was for the executors of lead")
    tab.get_by_role("textbox").press("Control+Enter")

    expect(tab.locator(".composer")).to_contain_text("Nothing was sent")
    assert oko.call("sessions.deliveries")["deliveries"] == []
    tab.get_by_label("To the executors of").select_option(label="other")
    tab.get_button("Send to 1").click()
    expect(tab.get_row("b")).to_contain_text("submitted")


def test_a_message_in_flight_is_sent_once_when_its_view_is_reopened(oko, tab):
    session = oko.start("a")["session"]
    tab.open(oko, f"/agent/{session}")
    tab.get_by_role("textbox").fill("Only once")
    service = psutil.Process(oko.call("service.status")["service"]["pid"])

    service.suspend()
    try:
        tab.get_button("Send", exact=True).click()
        tab.navigate_to("/inbox")
        expect(tab.get_by_role("heading", level=1)).to_have_text("Inbox")
        tab.go_back()
        tab.get_by_role("textbox").press("Control+Enter")
        tab.get_by_role("textbox").fill("Only once\nA follow-up")
    finally:
        service.resume()

    expect(tab.get_by_role("textbox")).to_have_value("A follow-up")
    assert len(oko.call("sessions.deliveries")["deliveries"]) == 1


def test_an_executors_instruction_is_settled_and_its_draft_follows_a_clear(oko, tab):
    first_session = oko.start_team("a")["a"]["session"]
    tab.open(oko, f"/agent/{first_session}?tab=instructions")

    tab.get_by_role("textbox").fill("Mend it")
    tab.get_button("Send", exact=True).click()

    expect(tab.get_region("Instructions")).to_contain_text(re.compile("pending.*Mend it"))
    expect(tab.get_by_role("textbox")).to_have_value("")
    expect(tab.get_by_label("Defect")).to_have_value("D1")
    check_view(tab)
    tab.get_button("Acted").click()
    expect(tab.get_region("Instructions").locator(".pill")).to_have_text("acted")

    tab.get_by_role("textbox").fill("Half a thought")
    oko.wait_for_state("a", "idle")
    oko.call("sessions.command", id="a", command="/clear")
    expect(tab.page).not_to_have_url(re.compile(first_session))
    expect(tab.get_by_role("textbox")).to_have_value("Half a thought")
