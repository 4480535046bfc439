"""Answer an agent's permission, plan or questions."""

lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.dispatch import call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.cli.targets import resolve_name
lazy from oko.cli.commands.sessions.sending import read_message_text

_DIALOG_HEADINGS = {
    ("plan", "allow"): "Approved:",
    ("plan", "deny"): "Rejected:",
    ("question", "allow"): "Answered:",
    ("start-up", "allow"): "Trusted:",
}


@runs("answer")
def answer_agent(args: Args) -> None:
    """A lone `allow` or `deny` is the decision, except with `--option`, which takes none."""
    if args.name and args.name.lower() in ("allow", "deny") and not (args.decision or args.option):
        args.params["decision"] = args.decision = args.name.lower()
        args.name = None
    args.params["id"] = resolve_name(args, args.name)
    answer_dialog(args)


@runs("sessions answer")
def answer_dialog(args: Args) -> None:
    options = iter(args.option or ())
    texts = (read_message_text(Args(text=text)) if text == "-" else text for text in args.text or ())
    answers = [
        {"options": next(options)} if name == "--option" else {"text": next(texts)}
        for name in args.option_order
        if name in ("--option", "--text")
    ]
    is_reason = args.decision and len(answers) == 1 and args.text
    reply = (
        call_operation(args, text=answers[0]["text"]) if is_reason else call_operation(args, answers=answers)
    )
    print_reply(args, reply, _format_answer)


def _format_answer(reply: Any) -> Iterator[str]:
    default_heading = "Allowed this once:" if reply["answered"] == "allow" else "Denied:"
    yield _DIALOG_HEADINGS.get((reply["kind"], reply["answered"]), default_heading)
    yield from (f"  {line}" for line in reply["dialog"].split("\n"))
    if reply["kind"] == "permission":
        yield from (f"The call in its transcript: {tool_call}" for tool_call in reply["calls"])
    yield from (f"Answer {number}: {', '.join(labels)}" for number, labels in enumerate(reply["answers"], 1))
    if reply["message"]:
        yield f"The text follows as message {reply['message']}: {reply['delivery']}"
