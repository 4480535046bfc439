"""A session's messages, and the search that leads to them."""

import os
import re
import time
from contextlib import suppress

from playwright.sync_api import TimeoutError as PlaywrightTimeoutError
from playwright.sync_api import expect

from tests.support.dashboard.pagination import write_turns
from tests.support.dashboard.views import INJECTED_MARKUP, activate_by_keyboard, check_view, navigate_and_wait
from tests.support.transcripts.writers import ClaudeWriter

# Each mark's text, and whether it lies within the thread's viewport.
MARKS_SCRIPT = """() => [...(CSS.highlights.get("search-match") ?? [])].map((range) => {
  const mark = range.getBoundingClientRect();
  const thread = document.querySelector(".thread").getBoundingClientRect();
  return [range.toString(), mark.height > 0 && mark.top >= thread.top && mark.bottom <= thread.bottom];
})"""
SHARED_TIME = "2026-01-01T00:10:00.000Z"
PADDING = "🤖 İß padding\n" * 700


def wait_for_visible_mark(tab, expected_text):
    with suppress(PlaywrightTimeoutError):  # the assertion reports the marks
        tab.wait_for_function(f"text => String(({MARKS_SCRIPT})()) === `${{text}},true`", arg=expected_text)
        return
    assert tab.evaluate(MARKS_SCRIPT) == [[expected_text, True]]


def add_call(writer, call, tool, **arguments):
    block = {"type": "tool_use", "id": call, "name": tool, "input": arguments}
    return writer.add_assistant_record(block, "tool_use")


def create_sub_agent_writer(oko, parent_writer, prompt):
    writer = ClaudeWriter(oko.home, parent_writer.session, now=parent_writer.now)
    writer.path = parent_writer.path.with_suffix("") / "subagents/agent-a1.jsonl"
    return writer.add_user_message(prompt)


def test_a_long_session_scrolls_without_gaps_follows_its_end_and_keeps_a_position(oko, tab):
    writer = write_turns(ClaudeWriter(oko.home, now=time.time() - 9000), range(1000), size=7000)
    tab.open(oko, f"/agent/{writer.session}")
    expect(tab.get_by_text("4,000 entries")).to_be_visible()
    expect(tab.get_by_text("Did 999", exact=True)).to_be_in_viewport()

    thread = tab.get_region("Messages")
    thread.evaluate("thread => { thread.scrollTop = thread.scrollHeight / 2 }")
    expect(tab.get_by_text("Did 999", exact=True)).to_have_count(0)
    expect(tab.locator(".entry-placeholder")).to_have_count(0)
    steps = [int(text.split()[1]) for text in tab.locator(".entry.user .prose").all_text_contents()]
    assert steps == list(range(steps[0], steps[0] + len(steps)))
    assert len(steps) < 40
    middle_step = tab.get_by_text(f"Step {steps[len(steps) // 2]}", exact=True)
    middle_step.scroll_into_view_if_needed()

    write_turns(writer, [1000])
    expect(tab.get_by_text("4,004 entries")).to_be_visible()
    expect(middle_step).to_be_in_viewport()
    tab.get_button("Latest").click()
    write_turns(writer, [1001])
    expect(tab.get_by_text("Did 1001", exact=True)).to_be_in_viewport()

    tab.get_by_role("toolbar").get_by_role("button").first.click()
    expect(tab.locator(".marked").get_by_text("Step 0", exact=True)).to_be_in_viewport()
    tab.get_button("make 0").click()
    tab.get_button("Show all").click()
    expect(tab.locator(".fold-body")).to_contain_text("0 " + "x" * 7000)

    writer.path.write_bytes(ClaudeWriter(oko.home, writer.session).add_user_message("Afresh").drain_buffer())
    expect(tab.locator(".entry .prose")).to_have_text(["Afresh"])
    expect(tab.get_by_text("1 entry")).to_be_visible()


def test_a_quoted_phrase_opens_at_its_entry_in_a_session_too_old_for_the_feed(oko, tab):
    writer = write_turns(ClaudeWriter(oko.home).add_user_message("Port the lexer"), range(60), size=10)
    for index in range(30):
        writer.add_user_record(f"A needle, {'plain' if index == 7 else 'other'} text", timestamp=SHARED_TIME)
    writer.add_answer(f"{PADDING}\n| a |\n|---|\n| It doesn\u2019t **render** well |")
    add_call(writer, "e", "Edit", file_path="a.py", old_string="a", new_string=f"{PADDING}added = line(1)")
    writer.add_tool_call("r", "make").add_tool_result("r", f"{PADDING}\x1b[31mBuild\x1b[0m failed\n{PADDING}")
    sub_agent_writer = create_sub_agent_writer(oko, writer, "Look").add_answer("A nested finding").save()
    write_turns(writer, range(60, 120), size=10)
    for path in (writer.path, sub_agent_writer.path):
        os.utime(path, (writer.now, writer.now))
    tab.open(oko, "/search")
    expect(tab.get_by_role("searchbox")).to_be_focused()

    for words, expected_mark in {
        '"needle, plain"': "needle, plain",
        "\u201cdoesn't render WELL\u201d": "doesn\u2019t render well",
        '"added = line(1)"': "added = line(1)",
        '"build failed"': "Build failed",
        '"nested finding"': "nested finding",
    }.items():
        tab.get_by_role("searchbox").fill(words)
        expect(tab.locator("mark")).to_have_text([expected_mark.replace(" render ", " **render** ")])
        activate_by_keyboard(tab, tab.get_by_role("link", name="Port the lexer"))

        wait_for_visible_mark(tab, expected_mark)
        expect(tab.get_by_role("heading", level=1)).to_have_text("Port the lexer")
        tab.go_back()
        expect(tab.get_by_role("searchbox")).to_have_value(words)
    expect(tab.locator("mark")).to_be_visible()
    check_view(tab)


def test_markdown_a_diff_colours_and_a_nested_sub_agent_are_read_by_keyboard(oko, tab):
    writer = ClaudeWriter(oko.home, now=time.time() - 60).add_user_message("Delegate it")
    add_call(writer, "e", "Edit", file_path="a.py", old_string='x = "a"', new_string='x = "b"')
    writer.add_tool_call("r", "make").add_tool_result("r", "\x1b[31mFAILED\x1b[0m", error=True)
    add_call(writer, "t", "Agent", description="Count the files", prompt="Count every file")
    sub_agent_writer = create_sub_agent_writer(oko, writer, "Count every file").add_answer("Looking.").save()
    writer.add_answer("# Done\n- one\n\n| a |\n|--:|\n| 1 |\n\n```\ncode\n```").save()
    tab.open(oko, f"/agent/{writer.session}")
    expect(tab.locator(".markdown :is(li, td, pre)")).to_have_text(["one", "1", "code"])

    for name in ("Edit a.py", "Bash make", "sub-agent Count the files"):
        activate_by_keyboard(tab, tab.get_button(name))
    expect(tab.locator(".diff-line")).to_have_text(['-x = "a"', '+x = "b"'])
    expect(tab.locator(".ansi-red")).to_have_text("FAILED")
    expect(tab.locator(".sub-agent .markdown")).to_have_text(["Looking."])
    sub_agent_writer.add_answer("Found.").save()
    expect(tab.locator(".sub-agent .markdown")).to_have_text(["Looking.", "Found."])
    check_view(tab)

    tab.get_by_label("Thread").select_option(label="Sub-agent: Count the files")
    expect(tab.locator(".markdown")).to_have_text(["Looking.", "Found."])
    sub_agent_writer.add_answer("Counted.").save()
    expect(tab.locator(".markdown")).to_have_text(["Looking.", "Found.", "Counted."])


def test_markup_stays_text_and_nothing_is_fetched(oko, tab):
    dashboard_url = oko.get_json("up")["dashboard"].partition("?")[0]
    writer = ClaudeWriter(oko.home, now=time.time() - 60).add_user_message(INJECTED_MARKUP)
    writer.add_tool_call("c", f"{INJECTED_MARKUP} \u202e").add_tool_result("c", f"{INJECTED_MARKUP} \udcb2")
    add_call(writer, "w", "Write", file_path=INJECTED_MARKUP, content=INJECTED_MARKUP)
    links = f"[a](javascript:alert(1)) [b]({dashboard_url}#/send) [c](#/send) [d](https://d.invalid/)"
    writer.add_answer(f"{INJECTED_MARKUP} &#x202e; ![cat]({dashboard_url}cat.png) {links}").save()
    requested_urls = []
    tab.on("request", lambda request: requested_urls.append(request.url))
    tab.open(oko, f"/agent/{writer.session}")

    for name in ("Bash", "Write"):
        tab.get_button(name).click()
    for selector in (".prose", ".call-arguments", "pre:not(.call-arguments)", ".diff-line", ".markdown"):
        expect(tab.get_region("Messages").locator(selector)).to_contain_text(INJECTED_MARKUP)
    for selector in (".call-arguments", ".markdown"):
        expect(tab.locator(selector)).to_contain_text("<U+202E>")
    expect(tab.page).to_have_title(re.compile(f"{re.escape(INJECTED_MARKUP)} · Oko$"))
    expect(tab.locator(".markdown a")).to_have_text(["https://d.invalid/"])
    expect(tab.locator(".markdown a")).to_have_attribute("rel", "noopener noreferrer")
    expect(tab.locator("main :is(img, b, script)")).to_have_count(0)
    navigate_and_wait(tab, "/search?words=onerror")
    expect(tab.locator(".match .prose").first).to_contain_text(INJECTED_MARKUP)
    expect(tab.locator("main :is(img, b, script)")).to_have_count(0)
    assert [url for url in requested_urls if "cat.png" in url or not url.startswith(dashboard_url)] == []


def test_a_hosts_session_is_found_shows_colours_and_follows_new_entries(oko, hosts, tab):
    dev = hosts.add_host("dev")
    writer = ClaudeWriter(dev.home, now=time.time() - 60).add_user_message("Remote work")
    writer.add_tool_call("c", "make").add_tool_result("c", "\x1b[31mzebra\x1b[0m failed").save()
    oko.wait_until(lambda: oko.call("sessions.agents")["sessions"])
    tab.open(oko, "/search?words=zebra")

    tab.get_by_role("link", name="Remote work@dev").click()

    expect(tab.locator(".marked .ansi-red")).to_have_text("zebra")
    writer.add_answer("Finished.").save()
    expect(tab.locator(".markdown")).to_have_text("Finished.")
