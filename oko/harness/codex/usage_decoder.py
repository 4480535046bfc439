"""The part of Codex's decoder that counts tokens and reads limits."""

from oko.core.entries import parse_timestamp_or_none
from oko.core.transcripts.events import (
    ContextWindowReported,
    LimitReported,
    RequestUsage,
    ResponseStarted,
    TokenUsage,
)
from oko.harness.codex.limits import decode_limit_windows
from oko.harness.codex.records import CodexPayload, CodexUsage, UsageInfo
from oko.harness.decoding import Decoder, EventList


class CodexUsageDecoder(Decoder):
    total: TokenUsage = TokenUsage()
    # Of the last `token_usage_record`, which a `token_count` may repeat.
    recorded_usage: TokenUsage | None = None
    inherits_total: bool = False  # until its first response, a `token_count` repeats that of `history_base`
    price_variant: str = ""

    def _emit_response_usage(self, payload: CodexPayload, usage: CodexUsage, events: EventList) -> None:
        if not self.copied:
            if payload.response_id:
                events.append(ResponseStarted(payload.response_id, bool(self.agent)))
            events.append(self._build_request_usage(usage.normalized_usage, payload))

    def _build_request_usage(self, tokens: TokenUsage, payload: CodexPayload) -> RequestUsage:
        return RequestUsage(
            self.at,
            payload.model or self.model,
            tokens,
            tokens.prompt_tokens,
            not (self.agent or payload.guardian),
            payload.response_id,
            self.price_variant,
        )

    def _emit_limits(self, event: CodexPayload, events: EventList) -> None:
        window_tokens = event.info.model_context_window if event.info else None
        if type(window_tokens) is int and 0 < window_tokens < 2**53:
            events.append(ContextWindowReported(window_tokens))
        if reported_at := parse_timestamp_or_none(self.at):
            events += map(LimitReported, decode_limit_windows(event.rate_limits, reported_at))

    def _decode_token_count(self, event: CodexPayload, usage_info: UsageInfo, events: EventList) -> None:
        """Counts a `token_count`, the only usage record of older versions.

        The event is repeated when no tokens were used, and a fork's total starts at its parent's.
        """
        total_usage = usage_info.total_token_usage.normalized_usage if usage_info.total_token_usage else None
        if total_usage == self.total:
            return
        last_usage = usage_info.last_token_usage
        usage = (
            last_usage.normalized_usage
            if last_usage
            else total_usage and total_usage.subtract_usage(self.total)
        )
        if usage and not (self.copied or self.inherits_total or usage == self.recorded_usage):
            events.append(self._build_request_usage(usage, event))
        self.total, self.recorded_usage = total_usage or self.total, None
