"""The help of `oko` and of each namespace, such as `oko sessions`. Its rows come from the command table."""

lazy from collections.abc import Iterator, Sequence

from oko.cli.parser import Command, is_required, wrap_help_text

COMMON_HEADING = "Everyday commands"
FALLBACK_HEADING = "Other commands"
# By namespace and heading: the words that follow the namespace. One that no command has is left out.
HELP_GROUPS = {
    "oko": {
        COMMON_HEADING: "ui new ls inbox next answer send ask attach end rename restart rules usage status",
        "From a task to a merged branch": "done diff merge rm pr exec trust work",
        "Agents in detail": "sessions watch dashboard devices wait waits report hosts",
        "Supervising a team of agents": "team defects instructions blockers rulings scorecard reflection",
        "Rules and tasks from your messages": "tasks hooks model",
        "Installation and service": "demo doctor up down service notify completion mcp",
    },
    "oko sessions": {
        "Start and end": "start resume end",
        "Read": "agents terminals names screen messages search",
        "Send messages": "send deliveries delivery cancel",
        "Use an agent's terminal": "attach answer interrupt command keys discard",
        "Find what needs attention": "attention wait policy",
        "Supervisors and executors": "role handover control",
    },
}
# Of each word after `oko` that is not a command itself.
NAMESPACE_SUMMARIES = {
    "blockers": "Record which defect blocks an agent's work.",
    "defects": "Track the failures that executors are told to repair.",
    "devices": "List or revoke the browsers and phones that are signed in to the dashboard.",
    "hooks": "Install the hooks that give each session your standing rules.",
    "hosts": "Reach other machines' agents over SSH, as NAME@HOST. `--host HOST` runs a command there.",
    "instructions": "Track whether executors acted on the messages sent to them.",
    "model": "Choose the model that classifies your messages and judges instructions.",
    "notify": "Test the push notifications to your phone.",
    "reflection": "Report each supervisor's results.",
    "rules": "Add, list and withdraw the standing rules that agents receive.",
    "rulings": "Record your decisions, which no message to an executor may contradict.",
    "scorecard": "Score executors by their repairs, faulty commits and compiler errors.",
    "service": "Have systemd or launchd keep the service running.",
    "sessions": "Start, control, read and rank agents, with every option.",
    "tasks": "Store your messages to agents, and the rules and tasks among them.",
    "team": "Start or end the agents that .oko.toml declares.",
    "waits": "List or interrupt the long commands that agents wait on.",
    "work": "List the work items, show their logs, and report progress.",
}
_INTRODUCTION_TEXT = "Oko runs coding agents, and shows which of them need you.\n`oko demo` needs no account."


def format_help_page(namespace: Sequence[str], commands: Sequence[Command]) -> str:
    """`commands` are those whose words begin with `namespace`, which is empty for `oko` itself."""
    title = " ".join(["oko", *namespace])
    commands_by_word: dict[str, list[Command]] = {}
    for command in commands:
        commands_by_word.setdefault(command.words[len(namespace)], []).append(command)
    command_groups = {heading: words.split() for heading, words in HELP_GROUPS.get(title, {}).items()}
    grouped_words = {*words for words in command_groups.values()}
    command_groups[FALLBACK_HEADING if command_groups else "Commands"] = [
        word for word in commands_by_word if word not in grouped_words
    ]
    rows_by_heading = {
        heading: [*_list_rows(commands_by_word.get(word, ()), namespace, heading) for word in words]
        for heading, words in command_groups.items()
    }
    lines = [f"usage: {title} COMMAND [--json] [--help]", *([] if namespace else ["", _INTRODUCTION_TEXT])]
    for heading, rows in rows_by_heading.items():
        if rows:
            width = max(len(usage) for usage, _ in rows)
            lines += ["", f"{heading}:"]
            lines += (wrap_help_text(summary, f"  {usage:{width}}  ") for usage, summary in rows)
    footer = wrap_help_text(f"`{title} COMMAND --help` shows a command's options and an example.")
    return "\n".join([*lines, "", footer])


def _list_rows(
    commands: Sequence[Command], namespace: Sequence[str], heading: str
) -> Iterator[tuple[str, str]]:
    """`commands` share the word that follows `namespace`. The help of `oko` has one row for them all."""
    if namespace:
        yield from ((command.title, _get_first_sentence(command)) for command in commands)
    elif command := next((command for command in commands if len(command.words) == 1), None):
        usage = _format_usage(command) if heading == COMMON_HEADING else command.title
        yield usage, _get_first_sentence(command)
    elif commands:
        word = commands[0].words[0]
        yield f"oko {word} ...", NAMESPACE_SUMMARIES.get(word, "")


def _get_first_sentence(command: Command) -> str:
    return command.summary.partition(". ")[0].removesuffix(".") + "."


def _format_usage(command: Command) -> str:
    """A name can be left out only inside an agent or its worktree, so it is shown as required."""
    words = [command.title]
    for name, spec in command.arguments:
        if not name.startswith("-"):
            value = "|".join(spec.get("choices", ())) or spec.get("metavar", name.upper())
            value = "NAME" if name == "id" else value.partition("[")[0]
            is_optional = len(words) == 1 and value == "TEXT" and not is_required(name, spec)
            words.append(f"[{value}]" if is_optional else value)
    return " ".join(words)
