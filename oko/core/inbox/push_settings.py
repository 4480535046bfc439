"""The validation of `notifyUrls`. A push URL is a secret, so no message here quotes one."""

import re
from collections.abc import Sequence

MAX_NOTIFY_URLS = 10
_MAX_URL_LENGTH = 4096
_URL_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9]{0,31})://")


def validate_notify_urls(urls: object) -> None:
    """Takes the raw TOML value, because the codec's error for a wrong type quotes the value."""
    if not isinstance(urls, list):
        raise ValueError("`notifyUrls` must be a list of strings")
    if len(urls) > MAX_NOTIFY_URLS:
        raise ValueError(f"`notifyUrls` has {len(urls)} URLs, and the limit is {MAX_NOTIFY_URLS}")
    for index, url in enumerate(urls):
        if not (isinstance(url, str) and has_url_scheme(url) and url.isprintable()):
            raise ValueError(f"`notifyUrls[{index}]` must be a one-line string that starts with a URL scheme")
        if len(url) > _MAX_URL_LENGTH:
            raise ValueError(f"`notifyUrls[{index}]` is longer than {_MAX_URL_LENGTH} characters")
        if (first_index := urls.index(url)) < index:
            raise ValueError(f"`notifyUrls[{index}]` is a duplicate of `notifyUrls[{first_index}]`")


def has_url_scheme(text: str) -> bool:
    return _URL_PATTERN.match(text) is not None


def redact_urls(text: str) -> str:
    """Keeps each URL's scheme."""
    return re.sub(r"://\S+", "://…", text)


def format_url_label(urls: Sequence[str], url: str) -> str:
    """Such as `notifyUrls[0] (ntfy)`. Any part after the scheme can be a token, even the host."""
    return f"notifyUrls[{urls.index(url)}] ({url.partition('://')[0].lower()})"
