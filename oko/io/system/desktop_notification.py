"""The command that shows a desktop notification on this system."""

import html
import shutil
import sys
from collections.abc import Mapping

_DESKTOP_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS")
# The texts are arguments, so they are never parsed as AppleScript.
_APPLESCRIPT = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"


def build_notification_command(
    title: str, body: str, env: Mapping[str, str], platform: str = sys.platform
) -> list[str] | None:
    """None if `env` has no desktop session, or its PATH lacks the program."""
    if platform == "darwin":
        program, arguments = "osascript", ["-e", _APPLESCRIPT, "--", title, body]
    elif any(map(env.get, _DESKTOP_VARIABLES)):
        # `notify-send` expands the body's backslash escapes, and the server parses its markup.
        escaped_body = html.escape(body, quote=False).replace("\\", "\\\\")
        program, arguments = "notify-send", ["--app-name=Oko", "--", title, escaped_body]
    else:
        return None
    path = shutil.which(program, path=env.get("PATH"))
    return [path, *arguments] if path else None
