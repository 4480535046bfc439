"""List the work items, and measure commits, claims and the repair norm."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import renders
from oko.cli.output import format_read_errors, format_table
from oko.core.text import format_cost, format_count, format_duration, format_record_cost, truncate_to_line

_REPAIR_HEADINGS = ("commits", "claims", "samples", "repair norm")
_LIST_HEADINGS = ("id", "name", "state", "check", "commits", "diff", "cost", "title")
_MAX_TITLE_CHARACTERS = 50


@renders("work list")
def format_work_list(reply: Any) -> Iterator[str]:
    """The attempts of a group are adjacent rows, and only the first has the title."""
    items, rows, notes = reply["items"], [], []
    for index, item in enumerate(items):
        is_attempt = index and item["group"] and item["group"] == items[index - 1]["group"]
        title = (
            "(another attempt)"
            if is_attempt
            else truncate_to_line(item["title"] or "", _MAX_TITLE_CHARACTERS)
        )
        stage = item["merge"] or item["running"]
        state = f"{item['state']} ({stage})" if stage and item["state"] else item["state"] or stage
        state = f"{state or '-'} (quiet)" if item.get("quiet") else state
        cost = format_record_cost(item)
        cost = " of ".join(filter(None, [cost or "-", format_cost(item["budget"])]))
        name = item["name"] or item["owner"]
        check = item["verification"]["state"]
        rows.append((item["id"], name, state, check, _format_commits(item), _format_diff(item), cost, title))
        if item["conflictsWith"]:
            notes.append(f"{name} conflicts with {', '.join(item['conflictsWith'])}")
        notes += (f"{name}: {item[key]}" for key in ("failure", "pullRequest") if item[key])
    yield from format_table(_LIST_HEADINGS, rows, "no unfinished work; `oko new TEXT` starts some", ["cost"])
    yield from notes
    yield from format_read_errors(reply["unread"])


def _format_commits(item: Any) -> str | None:
    if item["ahead"] is None:
        return None
    return f"{item['ahead']} ahead" + f", {item['behind']} behind" * bool(item["behind"])


def _format_diff(item: Any) -> str | None:
    if not (diff := item["diff"]):
        return None
    line_counts = f" +{diff['added']} -{diff['removed']}" * bool(diff["files"])
    return format_count(diff["files"], "file") + line_counts + ", dirty" * bool(item["dirty"])


@renders("work budget")
def format_budget(reply: Any) -> Iterator[str]:
    budget = format_cost(reply["budget"])
    yield (
        f"{reply['name']} has a budget of {budget}" if budget else f"{reply['name']} has no budget of its own"
    )


def _build_repair_cells(row: Any) -> tuple[object, ...]:
    norm = row["repairNormSeconds"]
    return row["commits"], row["claims"], row["samples"], norm and format_duration(norm)


@renders("work progress")
def format_progress(reply: Any) -> Iterator[str]:
    machine = reply["machine"]
    if (norm := machine["repairNormSeconds"]) is None:
        yield (
            f"No repair norm since {reply['since']}: it needs {reply['fewestSamples']} samples, "
            f"and has {machine['samples']}."
        )
    else:
        yield (
            f"Repair norm since {reply['since']}: {format_duration(norm)} of active time, percentile "
            f"{reply['percentile']:g} of {machine['samples']} samples."
        )
    yield ""
    sessions = (
        (
            session["name"] or session["session"],
            session["model"],
            session["role"],
            *_build_repair_cells(session),
            session["openWork"],
            format_duration(session["activeSecondsSince"]),
        )
        for session in reply["sessions"]
    )
    yield from format_table(
        ("agent", "model", "role", *_REPAIR_HEADINGS, "open work", "since commit or claim"),
        sessions,
        "no sessions",
    )
    if reply["models"]:
        yield ""
        yield from format_table(
            ("model", "sessions", *_REPAIR_HEADINGS),
            ((model["model"], model["sessions"], *_build_repair_cells(model)) for model in reply["models"]),
            "",
        )
    yield from format_read_errors(reply["unread"])
