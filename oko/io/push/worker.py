"""Sends one push: reads `{url, title, body, timeout}` from stdin, and writes the cause of a failure as JSON.

Apprise's log messages and exceptions quote parts of the URL. So they only select one of the causes here.
"""

import json
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from logging.handlers import BufferingHandler

lazy import apprise

_CAUSES_BY_PATTERN = {
    "CERTIFICATE_VERIFY_FAILED": "the server's TLS certificate is not trusted",
    "SSLError": "the TLS handshake failed",
    "ProxyError": "the proxy in Oko's environment failed",
    "NameResolutionError|not known|name resolution": "the host name does not resolve",
    "Connection refused": "the connection was refused",
    "timed out": "the connection timed out",
    "unreachable|No route to host": "the host is unreachable",
    "Connection reset|Connection aborted|unexpectedly closed": "the server closed the connection",
    "(?i:authentication)": "authentication failed",
}


def send_push(url: str, title: str, body: str) -> str | None:
    """Returns the cause of a failure."""
    log_buffer = BufferingHandler(sys.maxsize)
    logger = logging.getLogger("apprise")
    logger.addHandler(log_buffer)
    logger.setLevel(logging.DEBUG)
    # With no `plugin_paths`, `storage_path` or `AppriseConfig`, Apprise loads only its own package.
    # The image URLs would make the receiving device fetch an icon from a third party.
    asset = apprise.AppriseAsset(
        app_id="Oko", app_desc="Oko", image_url_mask="", image_url_logo="", async_mode=False
    )
    if (service := apprise.Apprise.instantiate(url, asset=asset)) is None:
        return "Apprise rejects the URL: its scheme is unknown or unavailable here, or a part is invalid"
    service.retry, service.optional = 0, False  # Oko retries; `optional` reports a failure as a success
    log_buffer.buffer.clear()
    if apprise.Apprise(service, asset=asset).notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        return None
    return classify_failure([record.getMessage() for record in log_buffer.buffer])


def classify_failure(log_messages: Sequence[str]) -> str:
    # A debug message with the payload holds the push's own text, which could match a pattern.
    log_text = "\n".join(message for message in log_messages if "Payload" not in message)
    if match := re.search(r"\berror=([1-5][0-9][0-9])\b", log_text):
        return f"the server replied with HTTP status {match[1]}"
    causes = (cause for pattern, cause in _CAUSES_BY_PATTERN.items() if re.search(pattern, log_text))
    return next(causes, "the service did not accept the push")


def main() -> None:
    request = json.load(sys.stdin)
    signal.alarm(int(request["timeout"]) + 2)  # ends this process even if its parent was killed
    try:
        cause = send_push(request["url"], request["title"], request["body"])
    except Exception as error:
        cause = f"Apprise raised {type(error).__name__}"
    print(f"\n{json.dumps(cause)}", flush=True)
    os._exit(0)  # a plugin's thread must not turn a delivered push into a timeout


if __name__ == "__main__":
    main()
