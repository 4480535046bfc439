"""Routes a message to its agent: through the channel where possible, and otherwise as keystrokes."""

from attrs import evolve, frozen

from oko.actors.registers.store import RegisterStore
from oko.actors.terminals.channel_sender import ChannelSender
from oko.actors.terminals.screen_monitor import ScreenMonitor, has_draft
from oko.actors.terminals.submitter import TextSubmitter
from oko.core.delivery.state import COMMAND_ESCAPE_PREFIX, DeliveryResult, OutgoingMessage
from oko.core.errors import Refusal
from oko.core.fingerprints import compute_fingerprint
from oko.core.screen_state import Composer, Dialog, ScreenState
from oko.core.text import truncate_to_line
from oko.harness.driver import Driver
from oko.io.registers import deliveries


class UntypeableText(Refusal):
    """The text cannot be typed in any form that the agent would receive whole, as plain text."""


def require_typeable_text(driver: Driver, harness: str, message: OutgoingMessage) -> None:
    """Oko's automatic messages only quote excerpts, so the CLI may alter their characters."""
    text = message.text
    if driver.mention_pattern and (mention := driver.mention_pattern.search(text)):
        effect_description = f"take {truncate_to_line(mention[0], 60)} in it for a file, a skill or a keyword"
    elif not message.is_automatic and (index := driver.find_altered_character(text)) >= 0:
        character = "tab" if text[index] == "\t" else f"invisible character U+{ord(text[index]):04X}"
        effect_description = f"replace or drop the {character} after {text[:index][-20:]!r}"
    else:
        return
    raise UntypeableText(
        f"the text would have to be typed, and {harness} would {effect_description}; reword it, "
        "or submit the text to an agent whose channel is connected"
    )


@frozen
class DeliveryRouter:
    _monitor: ScreenMonitor
    _channel_sender: ChannelSender
    _submitter: TextSubmitter
    _store: RegisterStore

    def can_use_channel(self, message: OutgoingMessage, screen_state: ScreenState) -> bool:
        """A message that Oko has drafted is submitted with Return, which also clears the composer."""
        is_drafted = has_draft(screen_state) and self._submitter.is_own_draft(screen_state, message.text)
        return message.submit and self._monitor.channel.state is not None and not is_drafted

    def find_blocking_reason(self, message: OutgoingMessage, screen_state: ScreenState) -> str | None:
        """The channel bypasses a draft and, for a redirect, also the dialog of a running turn."""
        is_blocked_by_dialog = isinstance(screen_state, Dialog) and not (
            message.now and screen_state.blocks_turn
        )
        if self.can_use_channel(message, screen_state) and not is_blocked_by_dialog:
            return None
        return self._submitter.find_blocking_reason(screen_state, message.text)

    async def adapt_text(self, message: OutgoingMessage, uses_channel: bool) -> OutgoingMessage:
        """Stores and returns `message` with the text and fingerprint that the route requires."""
        driver, text = self._monitor.driver, message.text
        if not uses_channel:
            require_typeable_text(driver, self._monitor.launch.harness, message)
        is_command_text = driver.is_channel_command_text if uses_channel else driver.is_command_text
        prefix = (
            COMMAND_ESCAPE_PREFIX
            if is_command_text(text) and not text.startswith(COMMAND_ESCAPE_PREFIX)
            else ""
        )
        text = prefix + text
        fingerprint = compute_fingerprint(text if uses_channel else driver.normalize_for_transcript(text))
        adapted_message = evolve(message, text=text, fingerprint=fingerprint)
        if adapted_message != message:
            await self._store.write(deliveries.prepend_prefix, message.id, prefix, fingerprint)
        return adapted_message

    async def send_text(
        self, message: OutgoingMessage, screen_state: ScreenState, *, is_busy: bool
    ) -> DeliveryResult:
        """The caller has just found no blocking reason in `screen_state`."""
        if self.can_use_channel(message, screen_state):
            return await self._channel_sender.send_text(message, should_steer=is_busy)
        assert isinstance(screen_state, Composer)
        return await self._submitter.type_message(message, evolve(screen_state, busy=is_busy))
