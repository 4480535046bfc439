"""Runs the terminal UI until the user quits."""

import gc
import os
import signal
from collections.abc import Callable

from textual.drivers import linux_driver

from oko.core.errors import Refusal
from oko.io.system.home import Home
from oko.tui.app import OkoApp
from oko.tui.feed import WebSocketFeed
from oko.tui.model.fleet import Json
from oko.tui.model.keymap import Keymap
from oko.tui.paste_parser import PasteParser
from oko.tui.views.spans import escape_text
lazy from oko.io.storage.config import load_config

_PUSH_TITLE, _POP_TITLE = "\x1b[22;2t", "\x1b[23;2t"


def run_ui(fetch_feed_url: Callable[[], str], launch_settings: Json, socket_path: str | None) -> int:
    app = OkoApp(WebSocketFeed(fetch_feed_url), _load_keymap(), launch_settings, socket_path)
    linux_driver.XTermParser = PasteParser  # type: ignore[attr-defined]  # the driver has no parameter for it
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGWINCH])  # the parent may have blocked it
    # The terminal is in canonical mode just after a detach, so a repeated Ctrl+\ sends SIGQUIT.
    signal.signal(signal.SIGQUIT, lambda *_: None)
    # With the CLI's threshold, one collection would traverse 250,000 objects while a key waits.
    gc.freeze()
    gc.set_threshold(10_000)
    print(_PUSH_TITLE, end="", flush=True)
    try:
        app.run()
    finally:
        print(_POP_TITLE, end="", flush=True)
    for text in app.state.exit_lines:
        print(escape_text(text))
    for text in app.state.drafts.values():
        print(f"Not sent: {escape_text(text)}")
    return app.return_code or 0


def _load_keymap() -> Keymap:
    home = Home.from_environment()
    if not os.path.lexists(path := home.get_path("config.toml")):
        return Keymap()  # saves the imports of `load_config`
    config = load_config(home)
    try:
        return Keymap(config.keys, (config.detach_key, config.next_key))
    except ValueError as error:
        raise Refusal(f"[keys] in {path} is invalid: {error}") from error
