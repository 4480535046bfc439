"""Times a page's paints, and its frames while it scrolls."""

from benchmarks.measure import compute_percentile, format_duration, report_measurement

FRAME_COUNT, SCROLL_STEP_PX = 600, 50
LATE_FRAME_SECONDS = 0.025

_OPEN_ROUTE_SCRIPT = """(route) => {
  const startedAt = performance.now();
  const waitForPaint = (isShown) => new Promise((resolve) => {
    const poll = () => isShown()
      ? setTimeout(() => resolve((performance.now() - startedAt) / 1000))
      : requestAnimationFrame(poll);
    poll();
  });
  location.hash = route;
  return Promise.all([PREDICATES].map(waitForPaint));
}"""
_SCROLL_SCRIPT = """async (scroller, [frameCount, stepPx]) => {
  const isBlank = PREDICATE, intervals = [];
  let previousTime = await new Promise(requestAnimationFrame), blankFrameCount = 0;
  while (intervals.length < frameCount) {
    blankFrameCount += isBlank(scroller);
    scroller.scrollTop += stepPx;
    const time = await new Promise(requestAnimationFrame);
    intervals.push((time - previousTime) / 1000);
    previousTime = time;
  }
  return [intervals, blankFrameCount];
}"""


def measure_paints(tab, route, *predicates):
    """Opens `route`. For each JavaScript predicate, returns the seconds to the first paint that meets it."""
    return tab.evaluate(_OPEN_ROUTE_SCRIPT.replace("PREDICATES", ",".join(predicates)), route)


def measure_scrolling(scroller, blank_predicate, *, direction):
    """`blank_predicate` is JavaScript that takes the element. `direction` is 1 for down, or -1 for up."""
    script = _SCROLL_SCRIPT.replace("PREDICATE", blank_predicate)
    return scroller.evaluate(script, [FRAME_COUNT, direction * SCROLL_STEP_PX])


def report_scrolling(subject, frame_intervals, blank_frame_count):
    late_frame_count = sum(seconds > LATE_FRAME_SECONDS for seconds in frame_intervals)
    report_measurement(
        f"Scrolling {subject} {SCROLL_STEP_PX} px a frame",
        f"p99 frame {format_duration(compute_percentile(frame_intervals, 0.99))}, "
        f"{late_frame_count} of {FRAME_COUNT} frames late, {blank_frame_count} with a missing row",
        "99% on time",
        late_frame_count + blank_frame_count <= FRAME_COUNT / 100,
    )
