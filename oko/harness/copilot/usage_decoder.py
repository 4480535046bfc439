"""The part of Copilot CLI's decoder that counts tokens."""

from msgspec import field

from oko.core.entries import Kind
from oko.core.transcripts.events import ContextCompacted, ContextWindowReported, RequestUsage, TokenUsage
from oko.harness.copilot import records
from oko.harness.copilot.usage import ExitTotals
from oko.harness.decoding import Decoder, EventList


class CopilotUsageDecoder(Decoder):
    exit_totals: ExitTotals | None = field(default_factory=ExitTotals)  # None once requests are recorded

    def _decode_usage(self, data: records.UsageRecord, events: EventList) -> None:
        self.exit_totals = None
        if usage := data.usage:
            is_side_request = usage.interaction_type not in (None, "conversation-agent", "conversation-user")
            is_main_conversation = not (self.agent or usage.parent_tool_call_id or is_side_request)
            self._emit_request_usage(usage, events, is_main_conversation=is_main_conversation)
            if is_main_conversation and usage.max_prompt_tokens:
                events.append(ContextWindowReported(usage.max_prompt_tokens))

    def _decode_compaction(self, data: records.Compaction, events: EventList) -> None:
        self.emit_entry(Kind.META, data.summary_content or data.error or "", events)
        if data.compaction_tokens_used and not self.exit_totals:
            self._emit_request_usage(data.compaction_tokens_used, events, is_main_conversation=False)
        if data.success:
            self.emit_turn_event(ContextCompacted(), events)

    def _count_message_output(self, data: records.AssistantMessage, events: EventList) -> None:
        if self.exit_totals and data.output_tokens:
            model = data.model or self.model or ""
            self.exit_totals.add_output(model, data.output_tokens)
            self._emit_aggregate_usage(model, TokenUsage(output=data.output_tokens), events)

    def _count_exit_totals(self, data: records.Shutdown, events: EventList) -> None:
        if self.exit_totals and not self.agent:
            metrics = data.model_metrics.items()
            totals = {model: metric.usage.normalized_usage for model, metric in metrics if metric.usage}
            for model, tokens in self.exit_totals.take_uncounted_usage(totals):
                self._emit_aggregate_usage(model, tokens, events)

    def _emit_request_usage(
        self, usage: records.Usage, events: EventList, *, is_main_conversation: bool
    ) -> None:
        if not self.copied:
            tokens, model = usage.normalized_usage, usage.model or self.model
            events.append(
                RequestUsage(
                    self.at, model, tokens, tokens.prompt_tokens, is_main_conversation, usage.api_call_id
                )
            )

    def _emit_aggregate_usage(self, model: str, tokens: TokenUsage, events: EventList) -> None:
        """The size of each request's prompt is unknown."""
        if not self.copied:
            events.append(RequestUsage(self.at, model or None, tokens, 0, False))
