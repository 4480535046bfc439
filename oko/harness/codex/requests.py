"""The app-server's requests for user input: the dialog for each one, and the responses that answer it."""

from collections.abc import Mapping, Sequence
from functools import partial

from attrs import frozen

from oko.core.dialog_requests import describe_request, parse_questions
from oko.core.diffs import FileReader, format_file_diff, format_write_diff
from oko.core.screen_state import Decision, Dialog, DialogKind
from oko.harness.channel import Answer, Message

# "cancel" ends the turn, as Esc does.
_APPROVAL_RESULTS = {Decision.ALLOW: {"decision": "accept"}, Decision.DENY: {"decision": "cancel"}}
_ELICITATION_RESULTS = {Decision.DENY: {"action": "cancel", "content": None, "_meta": None}}


@frozen
class ServerRequest:
    rpc_id: int | str
    thread: str
    dialog: Dialog
    results: Mapping[Decision, Message]  # `dialog.channel_decisions` that are absent interrupt the turn
    question_ids: tuple[str, ...] = ()  # one for each of `dialog.questions`

    def build_result(self, answer: Answer) -> Message | None:
        """None if the answer is an interrupt."""
        if not answer.answers:
            return self.results.get(answer.decision)
        rows = zip(self.question_ids, self.dialog.questions, answer.answers, strict=True)
        return {
            "answers": {
                question_id: {"answers": choice.select_values(question.options)}
                for question_id, question, choice in rows
            }
        }


def parse_request(message: Message, file_changes: Mapping[str, list[Message]]) -> ServerRequest | None:
    """None for a request that the TUI answers automatically. `file_changes` maps item ids to edits."""
    params, kind = message["params"], DialogKind.PERMISSION
    results: Mapping[Decision, Message] = _APPROVAL_RESULTS
    questions, describe_edits = parse_questions(params.get("questions")), None

    def describe_params(title: str, *keys: str) -> str:
        return describe_request(title, {key: params.get(key) for key in keys})

    match message["method"]:
        case "item/commandExecution/requestApproval":
            keys = ("command", "cwd", "reason", "networkApprovalContext", "additionalPermissions")
            text = describe_params("Run", *keys)
        case "item/fileChange/requestApproval":
            if changes := file_changes.get(params["itemId"]):
                title = describe_params("Edit files", "reason", "grantRoot")
                describe_edits = partial(_describe_changes, title, changes)
            text = describe_edits(None) if describe_edits else ""
        case "item/permissions/requestApproval":  # a grant lasts for the turn, so it is never "this once"
            text, results = describe_params("Grant permissions", "permissions", "cwd", "reason"), {}
        case "item/tool/requestUserInput":
            kind, text, results = DialogKind.QUESTION, describe_params("Question", "questions"), {}
        case "mcpServer/elicitation/request":
            text = describe_params(params["serverName"], "message", "title", "description", "url")
            kind, results = DialogKind.QUESTION, _ELICITATION_RESULTS
        case _:
            return None
    # The server numbers its requests from 0 at each start.
    request_id = f"{params.get('itemId') or params.get('turnId')}-{message['id']}"
    dialog = Dialog(
        kind,
        text,
        request_id=request_id,
        channel_decisions=frozenset({*results, Decision.DENY}),
        questions=questions,
        accepts_answers=bool(questions),
        is_complete=bool(text),
        describe_edits=describe_edits,
    )
    question_ids = tuple(item["id"] for item in params["questions"]) if questions else ()
    return ServerRequest(message["id"], params["threadId"], dialog, results, question_ids)


def _describe_changes(title: str, changes: Sequence[Message], read_file: FileReader | None) -> str:
    """The `diff` of an added or deleted file is its content, and that of an update has no file header."""
    lines = [title]
    for change in changes:
        path, diff = change["path"], change["diff"]
        match change["kind"]["type"]:
            case "add":  # it also overwrites an existing file
                lines += format_write_diff(path, diff, read_file)
            case "delete":
                lines += format_file_diff(path, diff, None)
            case _:
                new_path = change["kind"].get("move_path") or path
                lines += [f"--- {path}", f"+++ {new_path}", diff.removesuffix("\n")]
    return "\n".join(lines)
