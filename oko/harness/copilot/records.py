"""The `data` of each Copilot CLI record that Oko reads."""

from typing import Any

from msgspec import Raw, Struct

from oko.core.transcripts.events import TokenUsage
from oko.harness.decoding import TokenCount


class Record(Struct, rename="camel", gc=False):
    type: str = ""
    data: Raw = Raw(b"{}")
    timestamp: Any = None
    agent_id: str | None = None


class _Data(Struct, rename="camel", gc=False):
    parent_tool_call_id: str | None = None  # identifies a sub-agent in versions with no `agentId`


class _Context(Struct, gc=False):
    cwd: str | None = None


class SessionStart(_Data):
    """Also of a resume, and of a model change."""

    copilot_version: str | None = None
    selected_model: str | None = None
    new_model: str | None = None
    context: _Context | None = None


class UserMessage(_Data):
    content: str = ""
    source: str | None = None
    is_autopilot_continuation: bool | None = None


class ToolRequest(_Data):
    tool_call_id: str = ""
    name: str = ""
    tool_name: str = ""  # of a command that the user runs
    arguments: Any = None


class AssistantMessage(_Data):
    content: str | None = None
    reasoning_text: str | None = None
    tool_requests: list[ToolRequest] | None = None
    model: str | None = None
    output_tokens: TokenCount | None = None


class _NoticeKind(Struct, rename="camel", gc=False):
    shell_id: str | None = None
    agent_id: str | None = None
    exit_code: int | None = None


class Notice(_Data):
    """Any record that has only a text for Oko, and the parts of a result."""

    content: str | None = None
    message: str | None = None
    error: str | None = None
    kind: _NoticeKind | None = None
    exit_code: int | None = None
    execution_mode: str | None = None

    @property
    def text(self) -> str:
        return self.content or self.message or self.error or ""


class ToolResult(_Data):
    tool_call_id: str = ""
    success: bool = True
    is_user_requested: bool | None = None
    result: Notice | str | None = None
    error: Notice | str | None = None
    shell_execution: Notice | None = None

    @property
    def text(self) -> str:
        content = self.result or self.error or ""
        return content if isinstance(content, str) else content.text


class Permission(_Data):
    request_id: str = ""
    permission_request: dict[str, Any] = {}
    prompt_request: dict[str, Any] | None = None
    resolved_by_hook: bool | None = None


class HookEnd(_Data):
    hook_type: str = ""
    output: Any = None


class Schedule(_Data):
    id: int = 0
    at: float | None = None
    next_run_at: float | None = None
    interval_ms: float | None = None


class Usage(_Data):
    model: str | None = None
    input_tokens: TokenCount | None = None  # includes the cached ones
    output_tokens: TokenCount | None = None
    cache_read_tokens: TokenCount | None = None
    cache_write_tokens: TokenCount | None = None
    max_prompt_tokens: TokenCount | None = None
    api_call_id: str | None = None
    interaction_type: str | None = None

    @property
    def normalized_usage(self) -> TokenUsage:
        cache_read, cache_write = self.cache_read_tokens or 0, self.cache_write_tokens or 0
        uncached_input = max((self.input_tokens or 0) - cache_read - cache_write, 0)
        return TokenUsage(uncached_input, self.output_tokens or 0, cache_read, cache_write)


class UsageRecord(_Data):
    usage: Usage | None = None


class Compaction(_Data):
    success: bool = True
    summary_content: str | None = None
    error: str | None = None
    compaction_tokens_used: Usage | None = None


class Shutdown(_Data):
    model_metrics: dict[str, UsageRecord] = {}


class _LegacyResult(Struct, gc=False):
    type: str = ""
    log: str = ""


class LegacyItem(Struct, rename="camel", gc=False):
    type: str = ""
    timestamp: Any = None
    text: str = ""
    call_id: str = ""
    name: str = ""
    arguments: Any = None
    result: _LegacyResult | None = None


class _LegacySession(Struct, rename="camel", gc=False):
    timeline: list[LegacyItem] = []
    selected_model: str | None = None


class LegacyImport(_Data):
    legacy_session: _LegacySession | None = None
