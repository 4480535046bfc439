"""Token counts in the Copilot CLI versions that write no record for each request.

Those record at most each message's output tokens, and each model's totals at exit.
"""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import astuple

from oko.core.eviction import evict_oldest_items
from oko.core.transcripts.events import TokenUsage

_MAX_MODELS = 64


class ExitTotals(Struct):
    previous_totals: dict[str, TokenUsage] = {}  # by model, at the previous exit
    counted_output: dict[str, int] = {}  # by model, of the messages since that exit

    def add_output(self, model: str, token_count: int) -> None:
        self.counted_output[model] = self.counted_output.get(model, 0) + token_count
        evict_oldest_items(_MAX_MODELS, self.counted_output)

    def take_uncounted_usage(self, totals: Mapping[str, TokenUsage]) -> Iterator[tuple[str, TokenUsage]]:
        """Yields each model with the part of `totals` that no earlier record has reported."""
        is_cumulative = self._is_cumulative(totals)
        # A message need not name its model, so its output may belong to any total.
        unassigned_output = sum(count for model, count in self.counted_output.items() if model not in totals)
        for model, tokens in totals.items():
            if is_cumulative:
                tokens = tokens.subtract_usage(self.previous_totals.get(model, TokenUsage()))
            output = max(tokens.output - self.counted_output.get(model, 0), 0)
            assigned_output = min(output, unassigned_output)
            unassigned_output -= assigned_output
            yield model, tokens.subtract_usage(TokenUsage(output=tokens.output - output + assigned_output))
        self.previous_totals, self.counted_output = dict(totals), {}
        evict_oldest_items(_MAX_MODELS, self.previous_totals)

    def _is_cumulative(self, totals: Mapping[str, TokenUsage]) -> bool:
        """Some versions restart the totals at a resume, and others continue them."""
        increases = [
            totals.get(model, TokenUsage()).subtract_usage(self.previous_totals.get(model, TokenUsage()))
            for model in {*totals, *self.previous_totals}
        ]
        if any(min(astuple(increase)) < 0 for increase in increases):
            return False
        output_increase = sum(increase.output for increase in increases)
        message_output = sum(self.counted_output.values())
        return output_increase >= message_output if message_output else not output_increase
