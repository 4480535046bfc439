"""Opening and scrolling a long session in the dashboard."""

import statistics
import time

from benchmarks.frame_timing import measure_paints, measure_scrolling, report_scrolling
from benchmarks.measure import (
    format_duration,
    open_temporary_oko,
    report_measurement,
    wait_until_indexed,
)
from tests.support.browser import Tab, launch_chromium
from tests.support.transcripts.writers import ClaudeWriter

ENTRY_COUNT, ROUND_COUNT = 50_000, 5
LAST_TEXT = "This is the last entry."

SHOWS_LAST_ENTRY = f"""() => {{
  const message = [...document.querySelectorAll(".markdown")].at(-1);
  return message?.textContent.includes("{LAST_TEXT}") && message.checkVisibility({{visibilityProperty: true}})
    && message.getBoundingClientRect().top < message.closest(".thread").getBoundingClientRect().bottom;
}}"""
SHOWS_TIMELINE = f"""() => document.querySelector("button.timeline-bar") && ({SHOWS_LAST_ENTRY})()"""
HAS_UNLOADED_ROW = """(thread) => thread.querySelector(".entry-placeholder") !== null"""


def write_long_session(oko, generator):
    writer = ClaudeWriter(oko.home, now=time.time() - 2 * ENTRY_COUNT)
    turn_count = ENTRY_COUNT // 20
    for turn in range(turn_count):
        writer.add_user_message(generator.sample_text(116, 904))
        writer.add_thinking(generator.sample_text(186, 438), generator.sample_base64(600, 1000))
        for step in range(8):
            writer.add_tool_call(f"{turn}.{step}", generator.sample_text(124, 578))
            writer.add_tool_result(f"{turn}.{step}", generator.sample_text(531, 2130))
        writer.add_assistant_record({"type": "text", "text": generator.sample_text(128, 678)}, "tool_use")
        writer.add_answer(LAST_TEXT if turn == turn_count - 1 else generator.sample_text(128, 678)).save()
    return writer


def measure_long_session(generator):
    with open_temporary_oko() as oko, launch_chromium(oko.project) as browser:
        writer = write_long_session(oko, generator)
        tab = Tab(browser)
        samples_by_job = {"Opening": [], "Reopening": []}
        for _ in range(ROUND_COUNT):
            tab.goto("about:blank")
            oko.run("down")
            oko.get_output("up")  # a service with no seek index of the session
            wait_until_indexed(oko)
            tab.open(oko)
            for samples in samples_by_job.values():
                tab.navigate_to("/search")
                tab.get_by_role("searchbox").wait_for()
                time.sleep(0.5)
                route = f"/agent/{writer.session}"
                samples.append(measure_paints(tab, route, SHOWS_LAST_ENTRY, SHOWS_TIMELINE))
        assert tab.locator(".session-count").text_content() == f"{ENTRY_COUNT:,} entries"
        frames = measure_scrolling(tab.locator(".thread"), HAS_UNLOADED_ROW, direction=-1)
        size_text = f"{ENTRY_COUNT:,} entries in {writer.path.stat().st_size / 1e6:.0f} MB"
    for job, samples in samples_by_job.items():
        messages_seconds, complete_seconds = map(statistics.median, zip(*samples, strict=True))
        report_measurement(
            f"{job} a session of {size_text}",
            f"messages in {format_duration(messages_seconds)}; "
            f"senders, count and timeline in {format_duration(complete_seconds)}",
            "messages under 300 ms",
            messages_seconds < 0.3,
        )
    report_scrolling("it", *frames)
