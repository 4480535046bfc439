"""The steps that a message gives the demo agent. `options.py` has their syntax."""

MULTIPLE_SUFFIX = " (one or more)"
_STEP_NAMES = ("run", "say", "fail", "die", "ask", "edit", "plan", "question")


def parse_steps(lines: list[str]) -> list[tuple[str, str]]:
    """The name and the argument of each line that is a step."""
    parts = (line.partition(": ") for line in lines)
    return [(step, argument) for step, _, argument in parts if step in _STEP_NAMES]


def read_paragraphs(path: str) -> list[list[str]]:
    """The lines of each paragraph of a `--script` file."""
    with open(path, encoding="utf-8", errors="replace") as file:
        return [paragraph.split("\n") for paragraph in file.read().split("\n\n") if paragraph.strip()]


def parse_questions(argument: str) -> list[tuple[str, list[str]]]:
    """The displayed text and the options of each question of a `question` step."""
    questions = []
    for part in argument.split(" ;; "):
        is_multiple = " + " in part and " | " not in part
        text, *options = part.split(" + " if is_multiple else " | ")
        questions.append((text + MULTIPLE_SUFFIX * is_multiple, options))
    return questions


def parse_edit(argument: str) -> tuple[str, str]:
    path, _, content = argument.partition(" ")
    return path, content.replace("\\n", "\n") + "\n"


def build_call(step: str, argument: str) -> dict[str, object]:
    if step == "edit":
        path, content = parse_edit(argument)
        return {"name": "write", "arguments": {"path": path, "content": content}}
    if step in ("plan", "question"):
        return {"name": step, "arguments": {step: argument}}
    return {"name": "bash", "arguments": {"command": argument}}
