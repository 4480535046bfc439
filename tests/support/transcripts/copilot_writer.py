"""Writes a transcript as GitHub Copilot CLI 1.0.102 does."""

import uuid
from typing import Any, Self

from tests.support.transcripts.writers import TranscriptWriter

MODEL = "claude-sonnet-4.6"


class CopilotWriter(TranscriptWriter):
    harness = "copilot"
    agent: str | None = None  # set it to write a sub-agent's records

    def build_path(self) -> str:
        return f".copilot/session-state/{self.session}/events.jsonl"

    def generate_id(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self.session} {self.records}"))

    def add_event(self, event_type: str, **data: Any) -> Self:
        parent_id, self.last_event_id = self.last_event_id, self.generate_id()
        agent_field = {"agentId": self.agent} if self.agent else {}
        return self.add(
            {"type": event_type, "data": data, **agent_field, "id": self.last_event_id, "parentId": parent_id}
        )

    def add_header(self) -> None:
        self.last_event_id: str | None = None
        self.has_system_prompt = False
        self.add_event(
            "session.start",
            sessionId=self.session,
            version=1,
            producer="copilot-agent",
            copilotVersion="1.0.102",
            selectedModel=MODEL,
            context={"cwd": self.cwd},
        )

    def resume(self) -> Self:
        self.has_system_prompt = False
        return self.add_event("session.resume", selectedModel=MODEL, context={"cwd": self.cwd})

    def add_user_message(self, text: str, *, is_headless: bool = False) -> Self:
        transformed_text = f"<current_datetime>2026-01-01</current_datetime>\n\n{text}"
        self.add_event("user.message", content=text, transformedContent=transformed_text, delivery="idle")
        if not self.has_system_prompt:
            self.has_system_prompt = True
            prompt = (
                "You are a terminal assistant." + " You are running in non-interactive mode." * is_headless
            )
            self.add_event("system.message", role="system", content=prompt)
        return self

    def add_response(self, text: str, *calls: tuple[str, str, Any], **fields: Any) -> Self:
        """Each of `calls` is an id, a tool and its arguments."""
        self.add_event("assistant.turn_start", turnId="0")
        usage = {"model": MODEL, "inputTokens": 10, "outputTokens": 5, "maxPromptTokens": 936_000}
        self.add_event("session.usage_record", usage=usage | {"apiCallId": f"msg_{self.generate_id()}"})
        requests = [{"toolCallId": call, "name": tool, "arguments": value} for call, tool, value in calls]
        self.add_event("assistant.message", model=MODEL, content=text, toolRequests=requests, **fields)
        for call, tool, value in calls:
            self.add_event("tool.execution_start", toolCallId=call, toolName=tool, arguments=value)
        return self

    def add_thinking(self, text: str, signature: str = "c2ln") -> Self:
        return self.add_event("assistant.reasoning", reasoningId=signature, content=text)

    def add_tool_call(self, call: str, command: str) -> Self:
        return self.add_response("", (call, "bash", {"command": command}))

    def add_tool_result(self, call: str, text: str, *, error: bool = False) -> Self:
        outcome = {"error": {"message": text}} if error else {"result": {"content": text}}
        self.add_event("tool.execution_complete", toolCallId=call, success=not error, **outcome)
        return self.add_event("assistant.turn_end", turnId="0")

    def add_answer(self, text: str) -> Self:
        return self.add_response(text).add_event("assistant.turn_end", turnId="0")

    def interrupt(self) -> Self:
        return self.add_event("abort", reason="user_abort")

    def add_provider_error(self, cause: str) -> Self:
        return self.add_event("session.error", errorType="query", message=cause)

    def refuse_stop(self, reason: str) -> Self:
        self.add_event("hook.end", hookType="agentStop", output={"decision": "block", "reason": reason})
        return self.add_event("user.message", content=reason, delivery="queued")

    def add_shell_escape(self, command: str, output: str) -> Self:
        call = self.generate_id()
        self.add_event(
            "tool.user_requested", toolCallId=call, toolName="bash", arguments={"command": command}
        )
        return self.add_event(
            "tool.execution_complete", toolCallId=call, isUserRequested=True, result={"content": output}
        )

    def compact(self, summary: str) -> Self:
        return self.add_event("session.compaction_complete", success=True, summaryContent=summary)

    def add_background_result(self, call: str, task: str) -> Self:
        return self.add_tool_result(call, f"<command started in background with shellId: {task}>")

    def finish_background(self, task: str, exit_status: int = 0) -> Self:
        kind = {"type": "shell_completed", "shellId": task, "exitCode": exit_status}
        self.add_event("system.notification", content=f"Shell {task} has completed.", kind=kind)
        return self.add_event("assistant.turn_start", turnId="0")

    def request_permission(self, request_id: str, command: str) -> Self:
        request = {"kind": "commands", "fullCommandText": command}
        return self.add_event("permission.requested", requestId=request_id, promptRequest=request)

    def complete_permission(self, request_id: str) -> Self:
        return self.add_event("permission.completed", requestId=request_id, result={"kind": "approved"})
