"""The fields of Codex's records that Oko reads."""

from typing import Any

from msgspec import Raw, Struct

from oko.core.transcripts.events import TokenUsage
from oko.harness.decoding import Content, TokenCount


class CodexUsage(Struct, gc=False):
    input_tokens: TokenCount = 0
    cached_input_tokens: TokenCount = 0
    cache_write_input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0

    @property
    def normalized_usage(self) -> TokenUsage:
        """Codex counts cached tokens within the input; the other harnesses count them separately."""
        read_tokens, written_tokens = self.cached_input_tokens, self.cache_write_input_tokens
        return TokenUsage(
            max(self.input_tokens - read_tokens - written_tokens, 0),
            self.output_tokens,
            read_tokens,
            written_tokens,
        )


class UsageInfo(Struct, gc=False):
    total_token_usage: CodexUsage | None = None
    last_token_usage: CodexUsage | None = None
    model_context_window: Any = None


class ThreadSettings(Struct, gc=False):
    service_tier: Any = None


class MessageMetadata(Struct, gc=False):
    content_item_kinds: list[str] | None = None


class TurnAttribution(Struct, gc=False):
    turn_trigger: Any = None


class CodexPayload(Struct, gc=False):
    """A record's payload, or the item inside one."""

    type: str = ""
    id: Any = None
    item: CodexPayload | None = None
    # Headers and settings
    timestamp: Any = None
    cwd: Any = None
    cli_version: str | None = None
    model: str | None = None
    forked_from_id: str | None = None
    subagent_history_start_ordinal: int | None = None
    history_base: Any = None
    thread_name: str | None = None
    # Messages
    role: str | None = None
    content: Content = None
    summary: Content = None
    message: Any = None
    text: str | None = None
    internal_chat_message_metadata_passthrough: MessageMetadata | None = None
    # Calls and their outcomes
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    revised_prompt: str | None = None
    output: Content = None
    command: Any = None
    status: Any = None
    exit_code: int | None = None
    process_id: Any = None
    source: Any = None
    success: bool | None = None
    aggregated_output: str | None = None
    # Turns and sub-agents
    turn_id: str | None = None
    turn_attribution: TurnAttribution | None = None
    started_at: Any = None
    error: Any = None
    kind: Any = None
    agent_thread_id: str | None = None
    # Usage
    info: UsageInfo | None = None
    usage: CodexUsage | None = None
    token_usage: CodexUsage | None = None
    response_id: str | None = None
    guardian: Any = None
    rate_limits: Raw = Raw(b"null")
    thread_settings: ThreadSettings | None = None


class CodexRecord(Struct, gc=False):
    type: str = ""
    timestamp: Any = None
    ordinal: int | None = None
    payload: CodexPayload | None = None
    record_type: str | None = None  # these two belong to the legacy format, which had no payloads
    id: Any = None
