"""Writes transcripts in Gemini CLI's format."""

import uuid
from typing import Any, Self

from oko.core.times import format_time
from tests.support.transcripts.writers import Record, TranscriptWriter, encode_record_line

TOKENS = {"input": 10, "output": 5, "cached": 0, "thoughts": 0, "tool": 0, "total": 15}


class GeminiWriter(TranscriptWriter):
    """The format has no record of a background task."""

    harness = "gemini"

    def build_path(self) -> str:
        project = self.cwd.rpartition("/")[2]
        return f".gemini/tmp/{project}/chats/session-2026-01-01T08-00-{self.session[:8]}.jsonl"

    def add_header(self) -> None:
        self.history: list[Record] = []
        self.responses_by_call: dict[str, Record] = {}
        self.prompt = ""
        start_time = format_time(self.now)
        self.add_line(
            {"sessionId": self.session, "projectHash": "0", "startTime": start_time, "kind": "main"}
        )
        self.add_message("user", [{"text": self.format_context()}])

    def format_context(self) -> str:
        return (
            "<session_context>\nThis is the Gemini CLI. We are setting up the context for our chat.\n"
            f"- **Workspace Directories:**\n  - {self.cwd}\n</session_context>"
        )

    def add_line(self, record: Record) -> Self:
        return self.add_raw_bytes(encode_record_line(record))

    def add_message(self, kind: str, content: Any, **fields: Any) -> Self:
        message = {"id": self.generate_id(), "timestamp": format_time(self.now + 1), "type": kind}
        self.history.append({**message, "content": content, **fields})
        return self.add(self.history[-1]).add_line({"$set": {"lastUpdated": format_time(self.now)}})

    def add_response(self, text: str, **fields: Any) -> Self:
        return self.add_message(
            "gemini", text, **{"thoughts": [], "tokens": TOKENS, "model": "model-1", **fields}
        )

    def add_user_message(self, text: str) -> Self:
        self.prompt = text
        return self.add_message("user", [{"text": text}])

    def add_thinking(self, text: str, signature: str = "c2ln") -> Self:
        return self.add_response("", thoughts=[{"subject": "", "description": text}], tokens=None)

    def add_tool_call(self, call: str, command: str) -> Self:
        return self.add_response("").schedule_calls({call: {"command": command}})

    def schedule_calls(self, arguments_by_call: dict[str, Record], tool: str = "run_shell_command") -> Self:
        """Adds calls to the last response."""
        response = self.history[-1]
        response["toolCalls"] = [
            {"id": call, "name": tool, "args": arguments, "status": "scheduled"}
            for call, arguments in arguments_by_call.items()
        ]
        self.responses_by_call |= dict.fromkeys(arguments_by_call, response)
        return self.add_line(response)

    def add_tool_result(self, call: str, text: str, *, error: bool = False) -> Self:
        trailer = "\nExit Code: 1" * error + "\nProcess Group PGID: 1"
        output = f"<untrusted_context>\nOutput: {text}{trailer}\n</untrusted_context>"
        return self.finish_calls({call: {"output": output}})

    def finish_calls(self, response_by_call: dict[str, Record], status: str = "success") -> Self:
        """The calls must belong to one response."""
        parts = {
            call: {"functionResponse": {"id": call, "response": response}}
            for call, response in response_by_call.items()
        }
        self.now += 1
        if response := self.responses_by_call.get(next(iter(parts))):
            for call in response["toolCalls"]:
                if call["id"] in parts:
                    call |= {
                        "status": status,
                        "timestamp": format_time(self.now),
                        "result": [parts[call["id"]]],
                    }
            self.add_line(response)
        return self.add_message("user", list(parts.values()))

    def add_answer(self, text: str) -> Self:
        return self.add_response(text)

    def interrupt(self) -> Self:
        return self.add_message("info", "Request cancelled.")

    def add_provider_error(self, cause: str) -> Self:
        return self.add_line({"$rewindTo": self.history[-1]["id"]}).add_message(
            "error", f"[API Error: {cause}]"
        )

    def refuse_stop(self, reason: str) -> Self:
        return self.add_message("user", [{"text": reason}], displayContent=[{"text": self.prompt}])

    def add_shell_escape(self, command: str, output: str) -> Self:
        text = f"I ran the following shell command:\n```sh\n{command}\n```\n\n```\n{output}\n```"
        return self.add_message("user", [{"text": text}])

    def mark_reload(self) -> Self:
        return self.add_line({"$set": {"sessionId": self.session}})

    def compact(self, summary: str) -> Self:
        """Copies the last message that was sent."""
        copies = [
            ("user", f"<state_snapshot>{summary}</state_snapshot>"),
            ("gemini", "Got it. Thanks for the additional context!"),
            ("user", self.prompt),
        ]
        self.mark_reload()
        for kind, text in copies:
            self.add({"id": str(uuid.uuid4()), "type": kind, "content": [{"text": text}]})
        return self.add_line({"$patch": {"removeIds": [message["id"] for message in self.history[1:]]}})

    def add_background_result(self, call: str, task: str) -> Self:
        return self.finish_calls({call: {"output": f"Command moved to background (PID: {task})."}})

    def finish_background(self, task: str) -> Self:
        return self
