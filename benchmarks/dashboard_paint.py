"""The dashboard's first useful paint beside release 0.1.0's, and the JavaScript that loads before it."""

import gzip
import statistics
import time
from contextlib import ExitStack

from benchmarks.corpus import TextGenerator
from benchmarks.measure import format_duration, open_temporary_oko, report_measurement, wait_until_indexed
from tests.support.browser import Tab, launch_chromium
from tests.support.release import install_release
from tests.support.transcripts.writers import ClaudeWriter

SESSION_COUNT, FLAGGED_COUNT = 1000, 50
ROUND_COUNT = 11
MAX_SCRIPT_BYTES = 100_000

# Each version's home page, once it shows the signs with their actions.
CURRENT_SELECTOR = ".inbox-item .actions"
RELEASE_SELECTOR = "#app:has(.needy) tbody tr"

# Resolves to the page's clock time after the first frame that contains the element.
PAINT_TIME_SCRIPT = """
window.firstUsefulPaint = new Promise((resolve) => {
  const poll = () => document.querySelector(%r)
    ? setTimeout(() => resolve(performance.now()))
    : requestAnimationFrame(poll);
  poll();
});
"""
# A request that has begun counts, whether or not the paint waited for it.
LIST_SCRIPTS_SCRIPT = """async () => {
  const paintedAt = await firstUsefulPaint;
  return performance.getEntriesByType("resource")
    .filter(({ name, startTime }) => name.endsWith(".js") && startTime < paintedAt)
    .map(({ name }) => name);
}"""


def write_sessions(oko):
    generator = TextGenerator(1)
    generator.refill_pool()
    for number in range(SESSION_COUNT):
        writer = ClaudeWriter(oko.home, cwd=f"/srv/project{number % 12}", now=time.time() - 600 - 5 * number)
        writer.add_user_message(generator.sample_text(116, 904))
        writer.add_tool_call("c", generator.sample_text(124, 578))
        if number >= FLAGGED_COUNT:
            writer.add_tool_result("c", generator.sample_text(531, 2130))
            writer.add_answer(generator.sample_text(128, 678))
        writer.save()


def start_service(oko):
    """Returns the dashboard's URL."""
    write_sessions(oko)
    url = oko.get_json("up")["dashboard"]
    wait_until_indexed(oko)
    assert len(oko.call("sessions.attention")["agents"]) == FLAGGED_COUNT
    return url


def open_blank_tab(browser, selector):
    tab = Tab(browser)
    tab.add_init_script(PAINT_TIME_SCRIPT % selector)
    time.sleep(1)  # the new profile keeps both cores busy for over 0.5 s
    return tab


def measure_paint_seconds(browser, url, selector):
    """Returns the time in a new profile, and after a reload."""
    tab = open_blank_tab(browser, selector)
    tab.goto(url)
    cold_seconds = tab.evaluate("firstUsefulPaint") / 1000
    tab.reload()
    warm_seconds = tab.evaluate("firstUsefulPaint") / 1000
    tab.profile.close()
    return cold_seconds, warm_seconds


def measure_script_bytes(browser, url):
    """Returns the gzip size of the scripts that are requested before the first useful paint."""
    tab, responses = open_blank_tab(browser, CURRENT_SELECTOR), {}
    tab.on("response", lambda response: responses.setdefault(response.url, response))
    tab.goto(url, wait_until="networkidle")
    script_urls = tab.evaluate(LIST_SCRIPTS_SCRIPT)
    assert script_urls
    size_bytes = sum(len(gzip.compress(responses[script_url].body())) for script_url in script_urls)
    tab.profile.close()
    return size_bytes


def measure_first_paint(round_count=ROUND_COUNT):
    with ExitStack() as stack:
        current, release = (stack.enter_context(open_temporary_oko()) for _ in range(2))
        release.program = install_release(release.home.parent / "release")
        current_url, release_url = start_service(current), start_service(release)
        browser = stack.enter_context(launch_chromium(current.project))
        script_bytes = measure_script_bytes(browser, current_url)
        current_samples, release_samples = [], []
        for _ in range(round_count):  # interleaved, so that load affects both equally
            release_samples.append(measure_paint_seconds(browser, release_url, RELEASE_SELECTOR))
            current_samples.append(measure_paint_seconds(browser, current_url, CURRENT_SELECTOR))
    for index, name in enumerate(("a new profile", "a reload")):
        current_seconds, release_seconds = (
            statistics.median(sample[index] for sample in samples)
            for samples in (current_samples, release_samples)
        )
        report_measurement(
            f"First useful paint, {SESSION_COUNT:,} sessions, {name}",
            f"{format_duration(current_seconds)}; 0.1.0 {format_duration(release_seconds)}",
            "no slower than 0.1.0",
            current_seconds <= release_seconds,
        )
    report_measurement(
        "JavaScript requested before it",
        f"{script_bytes / 1000:.0f} KB with gzip",
        "under 100 KB",
        script_bytes < MAX_SCRIPT_BYTES,
    )


if __name__ == "__main__":
    measure_first_paint()
