"""A browser that is signed in to the dashboard, and the origin at which a proxy offers the dashboard."""

import re

from attrs import frozen

DEFAULT_PUBLIC_PORT = 7411

_ORIGIN_PATTERN = re.compile(
    r"https://([a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:]{2,39}\])(?::([0-9]{1,5}))?/?"
)
_HTTPS_PORT = 443
# By a substring of the User-Agent. The first match counts, since each browser also names its ancestors.
_BROWSER_NAMES = {
    "Edg": "Edge",
    "Firefox": "Firefox",
    "FxiOS": "Firefox",
    "CriOS": "Chrome",
    "Chrome": "Chrome",
    "Safari": "Safari",
}
_SYSTEM_NAMES = {
    "iPhone": "iPhone",
    "iPad": "iPad",
    "Android": "Android",
    "Macintosh": "macOS",
    "Windows": "Windows",
    "Linux": "Linux",
}


@frozen(kw_only=True)
class Device:
    id: str
    name: str
    origin: str
    paired: bool  # signed in at `publicUrl`, and not on loopback
    read_only: bool
    signed_in_at: str
    last_seen_at: str


def parse_public_origin(url: str) -> str:
    """Returns `url` as a browser writes it in an Origin header. Raises ValueError, which omits `url`."""
    if not url.lower().startswith("https://"):
        raise ValueError("`publicUrl` must use HTTPS, since a device's secret crosses the network")
    if re.search(r"[?#@]|/.", url[len("https://") :]):
        raise ValueError("`publicUrl` must be an origin, with no user, path, query or fragment")
    if not (match := url.isascii() and _ORIGIN_PATTERN.fullmatch(url.lower())):
        raise ValueError("`publicUrl` must have an ASCII host name or an IP address, and at most a port")
    if not 0 < (port := int(match[2] or _HTTPS_PORT)) < 1 << 16:
        raise ValueError(f"the port of `publicUrl` must be from 1 to 65535; got {port}")
    return f"https://{match[1]}" + ("" if port == _HTTPS_PORT else f":{port}")


def derive_device_name(user_agent: str) -> str:
    """Uses only fixed words, so a client cannot choose the text."""
    browser = next((name for marker, name in _BROWSER_NAMES.items() if marker in user_agent), "A browser")
    system = next((name for marker, name in _SYSTEM_NAMES.items() if marker in user_agent), None)
    return f"{browser} on {system}" if system else browser
