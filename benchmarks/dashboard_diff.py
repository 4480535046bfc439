"""Opening and scrolling a long diff in the dashboard."""

import statistics
import time

from benchmarks.frame_timing import measure_paints, measure_scrolling, report_scrolling
from benchmarks.measure import format_duration, open_temporary_oko, report_measurement
from tests.support.browser import Tab, launch_chromium
from tests.support.work import WorkRepository

FILE_COUNT, CHANGED_LINES_PER_FILE, ROUND_COUNT = 50, 200, 7

# Whether the rendered lines reach the viewport's bottom edge.
FILLS_VIEWPORT = """() => {
  const lines = [...document.querySelectorAll(".diff-line")];
  const lastLine = lines.findLast((line) => line.checkVisibility({ visibilityProperty: true }));
  return lastLine?.getBoundingClientRect().bottom >= innerHeight;
}"""


def main():
    measure_long_diff()


def generate_files(version):
    """Two of every ten lines depend on `version`, so that a diff has context, removals and additions."""

    def generate_line(number):
        arguments = ", ".join(f"argument_{index}" for index in range(number % 9))
        return f"    value_{number} = compute_{version if number % 10 < 2 else 'same'}({arguments})\n"

    content = "".join(map(generate_line, range(CHANGED_LINES_PER_FILE * 10 // 4)))
    return {f"src/package_{index % 7}/module_{index}.py": content for index in range(FILE_COUNT)}


def measure_long_diff():
    with open_temporary_oko() as oko, launch_chromium(oko.home) as browser:
        project = WorkRepository(oko).initialize_repository(generate_files("old"))
        project.start_committed_task("large", generate_files("new"))
        (row,) = oko.call("work.list")["items"]
        line_count = row["diff"]["added"] + row["diff"]["removed"]
        assert line_count == FILE_COUNT * CHANGED_LINES_PER_FILE
        tab, samples = Tab(browser), []
        for _ in range(ROUND_COUNT):
            tab.goto("about:blank")
            tab.open(oko, "/work")
            time.sleep(1)
            samples += measure_paints(tab, f"/work/{row['key']}", FILLS_VIEWPORT)
        frames = measure_scrolling(tab.locator("main"), f"() => !({FILLS_VIEWPORT})()", direction=1)
    median_seconds = statistics.median(samples)
    report_measurement(
        f"Opening a diff of {line_count:,} changed lines in {FILE_COUNT} files",
        f"{format_duration(median_seconds)}, at worst {format_duration(max(samples))}",
        "under 300 ms",
        median_seconds < 0.3,
    )
    report_scrolling("that diff", *frames)


if __name__ == "__main__":
    main()
