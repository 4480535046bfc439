"""The benchmarks run outside the tests. These check their coverage and their generated page."""

import json

from benchmarks import commands, page
from benchmarks.__main__ import BENCHMARK_AREAS


def test_every_command_and_method_has_a_job():
    assert commands.list_uncovered_operations() == []


def test_the_page_and_its_chart_are_generated_from_the_recorded_measurements():
    measurements, text = json.loads(page.MEASUREMENTS_PATH.read_text()), page.PAGE_PATH.read_text()
    expected_contents = (text, page.CHART_PATH.read_text())
    assert page.render_page(text, measurements) == expected_contents, "run `python -m benchmarks.page`"
    assert measurements.keys() == BENCHMARK_AREAS.keys()
    assert [row["job"] for rows in measurements.values() for row in rows if row["job"] not in text] == []


def test_a_missed_target_is_listed_only_in_the_missed_section():
    rows = [
        {"job": "Slow", "figure": "9 ms", "target": "5 ms"},
        {"job": "Quick", "figure": "1 ms", "target": "5 ms", "met": True},
    ]
    text, _ = page.render_page(
        "<!-- missed -->\nold\n<!-- end -->\n<!-- ledger -->\n<!-- end -->", {"ledger": rows}
    )
    missed_section, met_section = text.split("<!-- ledger -->")
    assert ("Slow" in missed_section, "Quick" in missed_section, "old" in missed_section) == (
        True,
        False,
        False,
    )
    assert ("Slow" in met_section, "Quick" in met_section) == (False, True)
