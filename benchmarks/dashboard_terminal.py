"""From a key press in the dashboard's terminal to its echo on the page."""

import random
import time

from playwright.sync_api import expect

from benchmarks.measure import compute_percentile, format_percentiles, open_temporary_oko, report_measurement
from tests.support.browser import Tab, launch_chromium

KEY_COUNT, WARM_UP_KEY_COUNT = 500, 20

# xterm.js changes the rows in an animation frame, so a task posted then runs after that frame's paint.
ECHO_TIME_SCRIPT = """() => {
  const rows = document.querySelector(".xterm-rows");
  addEventListener("keydown", ({ key, timeStamp }) => {
    const { promise, resolve } = Promise.withResolvers();
    window.echoSeconds = promise;
    const observer = new MutationObserver(() => {
      if (rows.textContent.includes("> x") !== (key === "x")) return;
      observer.disconnect();
      const reportTime = () => resolve((performance.now() - timeStamp) / 1000);
      scheduler.postTask(reportTime, { priority: "user-blocking" });
    });
    observer.observe(rows, { childList: true, subtree: true });
  }, { capture: true });
}"""


def main():
    measure_key_echo()


def measure_key_echo():
    generator, samples = random.Random(1), []
    with open_temporary_oko() as oko, launch_chromium(oko.project) as browser:
        oko.start("a")
        tab = Tab(browser).open(oko, "/agent/a?tab=terminal")
        expect(tab.locator(".terminal-status")).to_contain_text("Viewing")
        tab.locator(".terminal-viewport").click()
        tab.evaluate(ECHO_TIME_SCRIPT)
        for index in range(WARM_UP_KEY_COUNT + KEY_COUNT):
            time.sleep(generator.uniform(0.03, 0.08))  # so that keys fall in every phase of a frame
            tab.keyboard.press("Backspace" if index % 2 else "x")
            samples.append(tab.evaluate("echoSeconds"))
        assert tab.console_errors == []
    samples = samples[WARM_UP_KEY_COUNT:]
    report_measurement(
        "From a key in the page's terminal to its painted echo",
        format_percentiles(samples),
        "p99 under 30 ms",
        compute_percentile(samples, 0.99) < 0.03,
    )


if __name__ == "__main__":
    main()
