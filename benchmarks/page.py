"""Generates the tables and the chart of docs/performance.md from figures.json: `python -m benchmarks.page`.

A table is between `<!-- AREA... -->` and `<!-- end -->`. A missed target goes to the `missed` table instead.
"""

import json
import re
from pathlib import Path

from benchmarks.chart import render_chart
from benchmarks.measure import format_measurement, is_missed

MEASUREMENTS_PATH = Path(__file__).with_name("figures.json")
PAGE_PATH = MEASUREMENTS_PATH.parent.parent / "docs/performance.md"
CHART_PATH = PAGE_PATH.with_suffix(".svg")
_TABLE_PATTERN = re.compile(r"(<!-- ([a-z ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def record_area(benchmark_area, rows):
    measurements = json.loads(MEASUREMENTS_PATH.read_text()) | {benchmark_area: rows}
    benchmark_areas = (
        f'"{name}": [\n' + ",\n".join(map(json.dumps, area_rows)) + "\n]"
        for name, area_rows in measurements.items()
    )
    MEASUREMENTS_PATH.write_text(
        "{\n" + ",\n".join(benchmark_areas) + "\n}\n"
    )  # one measurement per line, for readable diffs
    main()


def render_page(page, measurements):
    """Returns `page` with regenerated tables, and the chart's SVG."""
    rows = [
        row | {"area": benchmark_area}
        for benchmark_area, area_rows in measurements.items()
        for row in area_rows
    ]

    def render_table(match):
        if match[2] == "missed":
            lines = _build_target_table(
                [row | {"job": f"{row['job']} ({row['area']})"} for row in rows if is_missed(row)]
            )
        elif match[2] == "ways":
            lines = _build_interface_table([row for row in rows if _is_per_interface(row)])
        else:
            area_rows = (
                row for benchmark_area in match[2].split() for row in rows if row["area"] == benchmark_area
            )
            lines = _build_target_table(
                [row for row in area_rows if not is_missed(row) and not _is_per_interface(row)]
            )
        return match[1] + "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + match[3]

    return _TABLE_PATTERN.sub(render_table, page), render_chart(
        [(*row["bar"], is_missed(row)) for row in rows if "bar" in row]
    )


def _is_per_interface(row):
    return row["area"] == "commands" and isinstance(row["figure"], dict)


def _build_target_table(rows):
    cells = [
        (row["job"], format_measurement(row["figure"]).replace("\n", "; "), row.get("target", ""))
        for row in rows
    ]
    return cells and [("Job", "Figure", "Target"), ["---"] * 3, *cells]


def _build_interface_table(rows):
    interfaces = list(dict.fromkeys(interface for row in rows for interface in row["figure"]))
    cells = [(row["job"], *(row["figure"].get(interface, "") for interface in interfaces)) for row in rows]
    return [("Job", *map(str.capitalize, interfaces)), ["---"] * (1 + len(interfaces)), *cells]


def main():
    page, svg = render_page(PAGE_PATH.read_text(), json.loads(MEASUREMENTS_PATH.read_text()))
    PAGE_PATH.write_text(page)
    CHART_PATH.write_text(svg)


if __name__ == "__main__":
    main()
