"""Writes transcripts in each harness's format, from one sequence of events."""

import json
import uuid
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from oko.core.times import format_time

START_TIMESTAMP = 1_767_254_400.0  # 2026-01-01T08:00:00Z
Record = dict[str, Any]


def encode_record_line(record: Record) -> bytes:
    # JavaScript writes a lone surrogate as an escape, and so does `backslashreplace`.
    text = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace") + b"\n"


class TranscriptWriter(ABC):
    """Timestamps increase by one second per record. Records are buffered until `save`."""

    harness: ClassVar[str]

    def __init__(
        self, home: Path, session: str | None = None, *, cwd: str = "/srv/app", now: float = START_TIMESTAMP
    ):
        self.session = session or str(uuid.uuid4())
        self.home = home
        self.cwd = cwd
        self.now = now
        self.path = home / self.build_path()
        self.unsaved_bytes = bytearray()
        self.records = 0
        self.add_header()

    def add(self, record: Record) -> Self:
        self.now += 1
        self.records += 1
        self.unsaved_bytes += encode_record_line(
            {**record, "timestamp": record.get("timestamp", format_time(self.now))}
        )
        return self

    def add_raw_bytes(self, content: bytes) -> Self:
        self.unsaved_bytes += content
        return self

    def advance_clock(self, seconds: float) -> Self:
        self.now += seconds
        return self

    def drain_buffer(self) -> bytes:
        content, self.unsaved_bytes = bytes(self.unsaved_bytes), bytearray()
        return content

    def save(self) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.write(self.drain_buffer())
        return self

    def generate_id(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self.path.name} {self.records}"))

    @abstractmethod
    def build_path(self) -> str: ...

    @abstractmethod
    def add_header(self) -> None: ...

    @abstractmethod
    def add_user_message(self, text: str) -> Self: ...

    @abstractmethod
    def add_thinking(self, text: str, signature: str = "c2ln") -> Self: ...

    @abstractmethod
    def add_tool_call(self, call: str, command: str) -> Self:
        """Records 10 input tokens and 5 output tokens, like `answer`."""

    @abstractmethod
    def add_tool_result(self, call: str, text: str, *, error: bool = False) -> Self: ...

    @abstractmethod
    def add_answer(self, text: str) -> Self:
        """Ends the turn."""

    @abstractmethod
    def interrupt(self) -> Self: ...

    @abstractmethod
    def add_provider_error(self, cause: str) -> Self: ...

    @abstractmethod
    def refuse_stop(self, reason: str) -> Self: ...

    @abstractmethod
    def add_shell_escape(self, command: str, output: str) -> Self: ...

    @abstractmethod
    def compact(self, summary: str) -> Self: ...

    @abstractmethod
    def add_background_result(self, call: str, task: str) -> Self:
        """Records a result for `call` that reports it as the background task `task`."""

    @abstractmethod
    def finish_background(self, task: str) -> Self: ...


def build_text_blocks(text: str, kind: str = "text") -> list[Record]:
    return [{"type": kind, "text": text}]


class ClaudeWriter(TranscriptWriter):
    harness = "claude"

    def build_path(self) -> str:
        return f".claude/projects/{self.cwd.replace('/', '-')}/{self.session}.jsonl"

    def add_header(self) -> None:
        self.last_record_id: str | None = None
        self.add_raw_bytes(
            encode_record_line(
                {"type": "permission-mode", "permissionMode": "default", "sessionId": self.session}
            )
        )

    def record(self, kind: str, **fields: Any) -> Self:
        parent, self.last_record_id = self.last_record_id, self.generate_id()
        context = {"cwd": self.cwd, "sessionId": self.session, "version": "2.1.358", "gitBranch": "main"}
        link_fields = {
            "parentUuid": parent,
            "isSidechain": False,
            "userType": "external",
            "uuid": self.last_record_id,
        }
        return self.add({**link_fields, **context, "type": kind, **fields})

    def add_user_record(self, content: Any, **fields: Any) -> Self:
        return self.record("user", message={"role": "user", "content": content}, **fields)

    def add_assistant_record(
        self, block: Record, stop: str | None, answer: str | None = None, **fields: Any
    ) -> Self:
        has_usage = block["type"] != "thinking"
        usage = {"input_tokens": 10 * has_usage, "output_tokens": 5 * has_usage, "cache_read_input_tokens": 0}
        message = {"id": answer or f"msg_{self.generate_id()}", "role": "assistant", "model": "model-1"}
        content = {"type": "message", "content": [block], "stop_reason": stop, "usage": usage}
        return self.record(
            "assistant", message=message | content, requestId=f"req_{self.generate_id()}", **fields
        )

    def add_user_message(self, text: str) -> Self:
        return self.add_user_record(text, origin={"kind": "human"}, promptSource="typed")

    def add_thinking(self, text: str, signature: str = "c2ln") -> Self:
        return self.add_assistant_record(
            {"type": "thinking", "thinking": text, "signature": signature}, "tool_use"
        )

    def add_tool_call(self, call: str, command: str) -> Self:
        return self.add_assistant_record(
            {"type": "tool_use", "id": call, "name": "Bash", "input": {"command": command}}, "tool_use"
        )

    def add_tool_result(self, call: str, text: str, *, error: bool = False, **result_fields: Any) -> Self:
        block = {"type": "tool_result", "tool_use_id": call, "content": text, "is_error": error}
        return self.add_user_record(
            [block], toolUseResult=f"Error: {text}" if error else {"stdout": text, **result_fields}
        )

    def add_answer(self, text: str) -> Self:
        return self.add_assistant_record(build_text_blocks(text)[0], "end_turn").record(
            "system", subtype="turn_duration", durationMs=9
        )

    def interrupt(self) -> Self:
        return self.add_user_record(build_text_blocks("[Request interrupted by user]"))

    def add_provider_error(self, cause: str) -> Self:
        message = {
            "model": "<synthetic>",
            "stop_reason": "stop_sequence",
            "content": build_text_blocks(cause),
        }
        return self.record("assistant", message=message, isApiErrorMessage=True, error="rate_limit")

    def refuse_stop(self, reason: str) -> Self:
        self.add_user_record(f"Stop hook feedback:\n{reason}", isMeta=True, hookFeedback={"event": "Stop"})
        return self.record("system", subtype="stop_hook_summary", hookErrors=[reason])

    def add_shell_escape(self, command: str, output: str) -> Self:
        return self.add_user_record(f"<bash-input>{command}</bash-input>").add_user_record(
            f"<bash-stdout>{output}</bash-stdout>"
        )

    def compact(self, summary: str) -> Self:
        self.record("system", subtype="compact_boundary", content="Conversation compacted")
        return self.add_user_record(summary, isCompactSummary=True).add_user_record(
            "<command-name>/compact</command-name>"
        )

    def add_background_result(self, call: str, task: str) -> Self:
        return self.add_tool_result(call, "Command running in background", backgroundTaskId=task)

    def finish_background(self, task: str) -> Self:
        notification = f"<task-notification>\n<task-id>{task}</task-id>\n</task-notification>"
        return self.add_user_record(notification, origin={"kind": "task-notification"})


class CodexWriter(TranscriptWriter):
    harness = "codex"

    def build_path(self) -> str:
        return f".codex/sessions/2026/01/01/rollout-2026-01-01T08-00-00-{self.session}.jsonl"

    def add_header(self, **header: Any) -> None:
        self.answers = 0
        defaults = {"id": self.session, "timestamp": format_time(self.now), "cwd": self.cwd, "source": "cli"}
        self.record("session_meta", **defaults | {"cli_version": "0.177.4", **header})

    def record(self, kind: str, /, **payload: Any) -> Self:
        return self.add({"ordinal": self.records, "type": kind, "payload": payload})

    def add_event(self, kind: str, /, **fields: Any) -> Self:
        return self.record("event_msg", type=kind, **fields)

    def add_item(self, kind: str, /, **fields: Any) -> Self:
        return self.add_event("item_completed", item={"type": kind, **fields})

    def add_message(self, role: str, text: str) -> Self:
        content = build_text_blocks(text, "output_text" if role == "assistant" else "input_text")
        return self.record("response_item", type="message", role=role, content=content)

    def add_token_usage(self) -> Self:
        self.answers += 1
        total_usage = {"input_tokens": 10 * self.answers, "output_tokens": 5 * self.answers}
        last_usage = {"input_tokens": 10, "output_tokens": 5}
        return self.add_event(
            "token_count", info={"total_token_usage": total_usage, "last_token_usage": last_usage}
        )

    def add_user_message(self, text: str) -> Self:
        self.add_event("task_started", started_at=int(self.now) + 1).record("turn_context", model="model-1")
        return self.add_message("user", text).add_item("UserMessage", content=build_text_blocks(text))

    def add_thinking(self, text: str, signature: str = "c2ln") -> Self:
        summary = build_text_blocks(text, "summary_text")
        return self.record("response_item", type="reasoning", summary=summary, encrypted_content=signature)

    def add_tool_call(self, call: str, command: str) -> Self:
        script = f"const r = await tools.exec_command({json.dumps({'cmd': command})});\ntext(r.output);"
        return self.add_token_usage().record(
            "response_item", type="custom_tool_call", name="exec", call_id=call, input=script
        )

    def add_tool_result(self, call: str, text: str, *, error: bool = False) -> Self:
        status = "failed" if error else "completed"
        self.add_item(
            "CommandExecution", id="exec-1", status=status, exit_code=int(error), aggregated_output=text
        )
        output = build_text_blocks(text, "input_text")
        return self.record("response_item", type="custom_tool_call_output", call_id=call, output=output)

    def add_answer(self, text: str) -> Self:
        self.add_item("AgentMessage", content=build_text_blocks(text, "Text")).add_message(
            "assistant", text
        ).add_token_usage()
        return self.add_event("task_complete", last_agent_message=text)

    def interrupt(self) -> Self:
        return self.add_message("user", "<turn_aborted>\nstop\n</turn_aborted>").add_event("turn_aborted")

    def add_provider_error(self, cause: str) -> Self:
        return self.add_event("task_complete", error={"message": cause, "codex_error_info": {"http": 429}})

    def refuse_stop(self, reason: str) -> Self:
        self.add_message("user", f'<hook_prompt hook_run_id="stop:0:hooks.json">{reason}</hook_prompt>')
        return self.add_item("HookPrompt", fragments=[{"text": reason, "hookRunId": "stop:0:hooks.json"}])

    def add_shell_escape(self, command: str, output: str) -> Self:
        self.add_event("task_started").add_item("CommandExecution", id="x", source="user_shell", exit_code=1)
        self.add_message("user", f"<user_shell_command>\n{command}\n{output}\n</user_shell_command>")
        return self.add_event("task_complete")

    def compact(self, summary: str) -> Self:
        history = [
            {"type": "message", "role": "user", "content": build_text_blocks("said before", "input_text")}
        ]
        self.add_event("task_started").record("compacted", message=summary, replacement_history=history)
        return self.add_event("task_complete")

    def add_background_result(self, call: str, task: str) -> Self:
        self.add_item("SubAgentActivity", kind="started", agent_thread_id=task)
        return self.add_tool_result(call, "started")

    def finish_background(self, task: str) -> Self:
        return self.add_item("SubAgentActivity", kind="completed", agent_thread_id=task)


class PiWriter(TranscriptWriter):
    harness = "pi"

    def build_path(self) -> str:
        directory = f".{self.harness}/agent/sessions/-{self.cwd.replace('/', '-')}--"
        return f"{directory}/2026-01-01T08-00-00-000Z_{self.session}.jsonl"

    def add_header(self, **header: Any) -> None:
        self.last_record_id: str | None = None
        self.add({"type": "session", "version": 3, "id": self.session, "cwd": self.cwd, **header})

    def record(self, kind: str, **fields: Any) -> Self:
        parent, self.last_record_id = self.last_record_id, self.generate_id()[:8]
        return self.add({"type": kind, "id": self.last_record_id, "parentId": parent, **fields})

    def add_message(self, role: str, **fields: Any) -> Self:
        return self.record("message", message={"role": role, **fields, "timestamp": int(self.now * 1000)})

    def add_assistant_record(self, content: list[Record], stop: str, **fields: Any) -> Self:
        usage = {"input": 10, "output": 5, "cacheRead": 0, "cacheWrite": 0} if content else None
        return self.add_message(
            "assistant", content=content, model="model-1", usage=usage, stopReason=stop, **fields
        )

    def add_user_message(self, text: str) -> Self:
        return self.add_message("user", content=build_text_blocks(text))

    def add_thinking(self, text: str, signature: str = "c2ln") -> Self:
        thinking_block = {"type": "thinking", "thinking": text, "thinkingSignature": signature}
        return self.add_message("assistant", content=[thinking_block], stopReason="toolUse")

    def add_tool_call(self, call: str, command: str) -> Self:
        block = {"type": "toolCall", "id": call, "name": "bash", "arguments": {"command": command}}
        return self.add_assistant_record([block], "toolUse")

    def add_tool_result(self, call: str, text: str, *, error: bool = False, **details: Any) -> Self:
        fields = {"toolCallId": call, "toolName": "bash", "isError": error, "details": details}
        return self.add_message("toolResult", content=build_text_blocks(text), **fields)

    def add_answer(self, text: str) -> Self:
        return self.add_assistant_record(build_text_blocks(text), "stop")

    def interrupt(self) -> Self:
        return self.add_assistant_record([], "aborted", errorMessage="Operation aborted")

    def add_provider_error(self, cause: str) -> Self:
        return self.add_assistant_record([], "error", errorMessage=cause)

    def refuse_stop(self, reason: str) -> Self:
        kind = "session-stop-continuation" if self.harness == "omp" else "oko-stop-refusal"
        return self.record("custom_message", customType=kind, content=reason)

    def add_shell_escape(self, command: str, output: str) -> Self:
        return self.add_message("bashExecution", command=command, output=output)

    def compact(self, summary: str) -> Self:
        return self.record("compaction", summary=summary)

    def add_background_result(self, call: str, task: str) -> Self:
        return self.add_tool_result(call, "Backgrounded", **{"async": {"state": "running", "jobId": task}})

    def finish_background(self, task: str) -> Self:
        details = {"jobs": [{"jobId": task}]}
        return self.record("custom_message", customType="async-result", content="done", details=details)


class OmpWriter(PiWriter):
    harness = "omp"

    @staticmethod
    def encode_title_line(title: str) -> bytes:
        unpadded_record = {"type": "title", "v": 1, "title": title, "pad": ""}
        return encode_record_line(
            unpadded_record | {"pad": " " * (256 - len(encode_record_line(unpadded_record)))}
        )

    def add_header(self, **header: Any) -> None:
        self.add_raw_bytes(self.encode_title_line(""))
        super().add_header(**header)

    def add_user_message(self, text: str) -> Self:
        return self.add_message("user", content=build_text_blocks(text), richText=[text])


WRITER_CLASSES = (ClaudeWriter, CodexWriter, OmpWriter, PiWriter)
