"""The demo agent's records."""

from oko.harness.decoding import EventList
from oko.harness.pi.decoder import PiDecoder


class DemoDecoder(PiDecoder):
    def emit_user_message(self, text: str, output_events: EventList, *, is_typed: bool = True) -> None:
        super().emit_user_message(text, output_events)  # the demo agent has no headless mode
