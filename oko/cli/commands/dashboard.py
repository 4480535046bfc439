"""Open the dashboard: the ranking, every agent, and their actions."""

import os
import sys
lazy import subprocess
lazy from collections.abc import Iterator
lazy from typing import Any

from oko.cli.command_registry import runs
from oko.cli.dispatch import call_method, call_operation
from oko.cli.output import print_reply
from oko.cli.parser import Args
from oko.core.errors import UsageError
from oko.io.system.environment import strip_oko_variables

# By the upper and the lower module. The colours are fixed, since some scanners read no inverted code.
_HALF_BLOCKS = {"00": " ", "10": "▀", "01": "▄", "11": "█"}
_BLACK_ON_WHITE, _RESET_COLORS = "\x1b[38;5;16;48;5;231m", "\x1b[0m"


@runs("dashboard")
def open_dashboard(args: Args) -> None:
    if args.pair:
        pairing = call_method(args, "devices.pair", readOnly=args.read_only)
        if not args.json:
            _print_qr_code(pairing["qr"])
        print_reply(args, pairing, _format_pairing)
        return
    if args.read_only:
        raise UsageError("oko dashboard --read-only requires --pair")
    dashboard_links = call_operation(args)
    was_opened = not args.no_open and _open_browser(dashboard_links["once"])
    port = dashboard_links["port"]
    if was_opened:
        lines = [
            f"The dashboard is opening at http://127.0.0.1:{port}/",
            "If not, `--no-open` prints a link.",
        ]
    else:
        lines = [
            dashboard_links["once"],
            "That link works once, within two minutes. Run this command again for another.",
        ]
        if os.environ.get("SSH_CONNECTION"):
            lines.append(f"To reach it from your own machine: ssh -N -L {port}:127.0.0.1:{port} THIS_HOST")
    print_reply(args, dashboard_links | {"opened": was_opened}, lambda _: lines)


def _print_qr_code(rows: list[str]) -> None:
    """`rows` has an odd length, and its last row is part of the quiet zone."""
    for upper_row, lower_row in zip(rows[::2], [*rows[1::2], rows[-1]], strict=True):
        line = "".join(_HALF_BLOCKS[upper + lower] for upper, lower in zip(upper_row, lower_row, strict=True))
        print(f"{_BLACK_ON_WHITE}{line}{_RESET_COLORS}" if sys.stdout.isatty() else line)


def _format_pairing(pairing: Any) -> Iterator[str]:
    yield pairing["url"]
    rights = "read everything, and cannot act" if pairing["readOnly"] else "act as you"
    yield f"That code works once, within two minutes. Its device can {rights}."
    yield f"Your proxy must forward to http://127.0.0.1:{pairing['port']}."


def _open_browser(url: str) -> bool:
    """With no desktop, Python would pick a text-mode browser, which cannot run the dashboard."""
    if sys.platform != "darwin" and not any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        return False
    # In a subprocess: a newly started browser blocks its parent and writes to its output streams.
    script = "import sys, webbrowser; sys.exit(not webbrowser.open(input()))"
    command, command_input = [sys.executable, "-I", "-c", script], url
    if sys.platform == "darwin" and not os.environ.get("BROWSER"):
        # `webbrowser` would put `url` in the arguments of `open`, which every user can list.
        command, command_input = ["/usr/bin/osascript"], f'open location "{url}"'
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=strip_oko_variables(os.environ),
        start_new_session=True,
    )
    try:
        process.communicate(command_input.encode(), timeout=2)
    except subprocess.TimeoutExpired:
        return True
    return process.returncode == 0
