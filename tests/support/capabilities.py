"""The table of what each harness can do, read from the manual. The conformance suite checks each cell."""

from itertools import takewhile
from pathlib import Path

MANUAL_PAGE = Path(__file__).parents[2] / "docs/harnesses.md"


def read_capability_table():
    lines = MANUAL_PAGE.read_text().partition("| `--harness` | Version |")[2].splitlines()
    columns = [cell.strip() for cell in lines[0].strip(" |").split("|")]
    rows = [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in takewhile(bool, lines[2:])]
    return {row[0]: dict(zip(["Version", *columns], row[1:], strict=True)) for row in rows}


CAPABILITY_TABLE = read_capability_table()


def has_capability(harness, column):
    return CAPABILITY_TABLE[harness][column].startswith("Yes")


def list_capable_harnesses(column):
    return [harness for harness in CAPABILITY_TABLE if has_capability(harness, column)]
