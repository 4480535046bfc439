"""The inbox: each kind of item, each kind of answer, and its notifications."""

import json
import re
import subprocess

from playwright.sync_api import expect

from tests.support.agent_shell import block_turn
from tests.support.dashboard.views import INJECTED_MARKUP, PHONE_SIZE, check_view, wait_until_settled
from tests.support.model_server import Step
from tests.support.oko import end
from tests.support.polling import poll_until
from tests.support.real_clis import needs_real_clis

RECORD_NOTIFICATIONS_SCRIPT = """
window.raised = [];
window.Notification = class {
  static permission = "granted";  // headless Chromium denies it whatever is granted
  constructor(title) { raised.push(Object.assign(this, { title })); }
  close() { this.isClosed = true; }
};
"""
# It clicks in the frame that removes the first item, so the speed of the machine does not matter.
CLICK_SUCCESSOR_SCRIPT = """() => new Promise((resolve) => {
  const firstItem = document.querySelector(".inbox-item");
  const observer = new MutationObserver(async () => {
    if (firstItem.isConnected) return;
    observer.disconnect();
    await new Promise(requestAnimationFrame);
    const button = document.querySelector(".inbox-item .primary");
    button.dispatchEvent(new MouseEvent("click", { bubbles: true, detail: 1 }));
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { bubbles: true, key: "a" }));
    await new Promise(requestAnimationFrame);
    resolve(document.querySelector("#toasts").textContent);
  });
  observer.observe(firstItem.parentElement, { childList: true });
  firstItem.focus();
  firstItem.querySelector(".primary").click();
})"""
QUESTIONS = "question: Colour? | Red | Blue ;; Toppings? + Ham + Egg + Leek ;; Name?"


def get_item(tab, headline):
    return tab.get_by_role("listitem", name=headline, exact=True)


def press_keys(tab, item, *keys):
    expect(item).to_be_visible()
    item.focus()
    wait_until_settled(tab)
    for key in keys:
        tab.keyboard.press(key)


def wait_for_tool_result(oko, name, text):
    def has_result():
        entries = oko.call("sessions.messages", id=name, kinds=["tool_result"])["messages"]
        return any(text in entry["text"] for entry in entries)

    oko.wait_until(has_result, f"{name} to record {text}")


def list_pending_kinds(oko):
    return [item["kind"] for item in oko.call("inbox.list")["items"]]


def test_each_request_is_shown_whole_and_answered_by_keyboard(oko, tab):
    long_name = "a-long-name-" * 3 + "end"
    command = f"touch allowed # `date` {INJECTED_MARKUP} {'x' * 300} last"
    (oko.project / "notes.txt").write_text("kept\nold\n")
    oko.start(long_name, "--text", f"ask: {command}")
    editor = oko.start("editor", "--text", r"edit: notes.txt kept\nnew")
    oko.start("asker", "--text", QUESTIONS)
    oko.start("planner", "--text", f"plan: First **measure**. {INJECTED_MARKUP}")
    tab.open(oko)
    permission, edit = (get_item(tab, f"{name} asks for permission") for name in (long_name, "editor"))
    question, plan = get_item(tab, "asker has a question"), get_item(tab, "planner has a plan to review")

    expect(permission.locator(".block")).to_contain_text(command)
    expect(edit.locator(".diff-line:not(.header)")).to_have_text([" kept", "-old", "+new"])
    expect(question.locator("legend")).to_have_text(["Colour?", "Toppings? (one or more)", "Name?"])
    expect(plan.locator("strong")).to_have_text("measure")
    expect(tab.locator("main :is(img, b, script)")).to_have_count(0)
    expect(tab.page).to_have_title("(4) Inbox · Oko")
    wait_until_settled(tab)
    check_view(tab)
    tab.set_viewport_size(PHONE_SIZE)
    for element in (permission.locator(".block"), permission.locator(".item-title")):
        assert element.evaluate("e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight")
    tab.set_viewport_size({"width": 1280, "height": 1600})

    press_keys(tab, question, "2", "3", "1", "a", "Z", "o")
    tab.reload()
    expect(question).to_contain_text("3 of 3 answered")
    press_keys(tab, question, "a")
    wait_for_tool_result(oko, "asker", "Colour? Blue\nToppings? Ham, Leek\nName? Zo")
    expect(question).to_have_count(0)
    plan.get_by_role("button", name="Approve").click()
    wait_for_tool_result(oko, "planner", "Approved")
    expect(plan).to_have_count(0)
    press_keys(tab, permission, "a")
    poll_until((oko.project / "allowed").exists, "the command")
    expect(permission).to_have_count(0)
    press_keys(tab, edit, "Shift+D")
    tab.keyboard.type("and do it again")
    tab.keyboard.press("Control+Enter")
    oko.wait_until(lambda: "and do it again" in oko.read_demo_texts(editor["session"]), "the reason")
    expect(edit).to_have_count(0)
    assert (oko.project / "notes.txt").read_text() == "kept\nold\n"


def test_a_new_item_notifies_once_and_no_click_or_key_reaches_its_successor(oko, tab):
    oko.start("old", "--text", "say: Before the page.")
    oko.start("a")
    oko.start("b")
    oko.wait_until(lambda: list_pending_kinds(oko) == ["finished"], "the old item")
    tab.add_init_script(RECORD_NOTIFICATIONS_SCRIPT)
    tab.open(oko)
    for count, (name, path) in enumerate({"a": "allowed", "b": "denied"}.items(), 1):
        oko.send(name, f"ask: touch {path}")
        tab.wait_for_function(f"() => raised.length === {count}")
    wait_until_settled(tab)

    assert tab.evaluate(CLICK_SUCCESSOR_SCRIPT).count("the list had just changed") == 2
    wait_until_settled(tab)
    tab.get_button("Allow once").dispatch_event("click", {"detail": 2})  # of a double click
    tab.evaluate("raised[1].onclick()")
    expect(tab.page).to_have_url(re.compile(r"#/inbox/\w+"))
    tab.get_button("Deny").click()

    expect(tab.get_by_text("This item is gone")).to_be_visible()
    wait_for_tool_result(oko, "b", "Denied")
    poll_until((oko.project / "allowed").exists, "the command")
    assert not (oko.project / "denied").exists()
    assert tab.evaluate("raised.filter(n => !/finished/.test(n.title)).map(n => [n.title, n.isClosed])") == [
        ["a asks for permission", True],
        ["b asks for permission", True],
    ]
    assert "old finished" not in tab.evaluate("raised.map(n => n.title)")


def test_reports_are_read_replied_to_resumed_and_sent_again(oko, tab):
    writer = oko.start("writer", "--text", f"say: It is **done**. {'More words. ' * 80}The end.")
    idler, busy_agent = oko.start("idler"), oko.start("busy")
    block_turn(oko, "busy")
    oko.send("busy", "say: Pushed.")
    end(idler["pid"])
    end(busy_agent["pid"])
    tab.open(oko)
    finished, undelivered = get_item(tab, "writer finished"), get_item(tab, "busy did not get a message")

    expect(finished.locator("strong")).to_have_text("done")
    expect(get_item(tab, "busy died")).to_contain_text("killed by signal 9")
    expect(get_item(tab, "idler died")).to_be_visible()
    expect(undelivered.locator(".block")).to_have_text("say: Pushed.")
    wait_until_settled(tab)
    check_view(tab)
    assert "finished" in list_pending_kinds(oko)  # a preview does not set the flag
    finished.get_by_role("link", name="Open the item").click()
    expect(finished).to_contain_text("The end.")
    expect(finished).to_contain_text("· read")
    assert "finished" not in list_pending_kinds(oko)
    tab.get_by_role("link", name="All items").click()
    expect(undelivered).to_be_visible()
    expect(finished).to_have_count(0)
    tab.get_button("All", exact=True).click()
    finished.get_by_role("button", name="Mark as unread").click()
    expect(finished.get_by_role("button", name="Mark as read")).to_be_visible()
    press_keys(tab, finished, "r")
    tab.keyboard.type("say: Also done.")
    tab.keyboard.press("Control+Enter")
    expect(finished.get_by_text("Also done.", exact=True)).to_be_visible()
    assert oko.read_demo_texts(writer["session"])[1:] == ["say: Also done."]

    get_item(tab, "idler died").get_by_role("button", name="Resume").click()
    expect(tab.locator("#toasts")).to_contain_text("Resumed: idler.")
    assert oko.register_for_cleanup(oko.get_terminal("idler"))["pid"] != idler["pid"]
    expect(get_item(tab, "idler died")).to_have_count(0)  # its removal moves the next button
    undelivered.get_by_role("button", name="Resume and send again").click()
    expect(get_item(tab, "busy finished")).to_contain_text("Pushed.")
    oko.register_for_cleanup(oko.get_terminal("busy"))
    assert oko.read_demo_texts(busy_agent["session"]).count("say: Pushed.") == 1


def test_a_failing_notify_command_and_a_missing_item_are_named(oko, tab):
    oko.write("config.toml", 'notify = ["false"]\n')
    oko.start("a", "--text", "ask: true")
    failure = oko.wait_until(lambda: oko.call("sessions.notices")["failure"], "the failure")

    expect(tab.open(oko, "/inbox/0123456789").get_by_text("This item is gone")).to_be_visible()
    tab.get_by_role("link", name="All items").click()

    expect(tab.get_button("Allow once")).to_be_visible()
    expect(tab.get_by_role("alert")).to_contain_text(failure.replace("`", ""))


@needs_real_clis
def test_claude_is_trusted_and_gets_a_message_an_allowed_edit_and_an_answer(oko, clis, model, tab):
    (directory := oko.home / "parent/untrusted").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", directory], env=oko.env, check=True)
    path = directory / "new.txt"
    model.set_script("WRITE", Step(write=str(path)), Step(ask="Colour?"), Step(say="It is **done**."))
    oko.run_expecting_error(
        *("sessions", "start", "--harness", "claude", "--name", "claude", "--cwd", directory, "--"),
        *clis.get_arguments("claude", asks_permission=True),
        env={"ENABLE_TOOL_SEARCH": "false"},
    )
    oko.register_for_cleanup(oko.get_terminal("claude"))
    tab.open(oko, "/agent/claude?tab=instructions")
    pending_items = tab.get_region("Pending items")

    expect(pending_items).to_contain_text(str(directory))
    tab.get_button("Confirm").click()
    oko.wait_until(lambda: oko.get_terminal("claude")["session"], "a session")
    oko.wait_until_idle("claude")
    tab.get_by_role("textbox", name="Message to claude").fill("WRITE it")
    tab.get_button("Send", exact=True).click()

    expect(pending_items.locator(".diff-line.added")).to_have_text("+written")
    tab.get_button("Allow once").click()
    pending_items.get_by_role("button", name="Blue").click()
    expect(get_item(tab, "claude finished")).to_be_visible()
    assert path.read_text().strip() == "written"
    assert json.dumps('"Colour?"="Blue"')[1:-1] in json.dumps([request.body for request in model.requests])
